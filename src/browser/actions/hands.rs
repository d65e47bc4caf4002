//! The mouse and the keyboard.

use serde_json::Value;
use tokio::time::{Duration, Instant, sleep};

use super::Actor;
use super::reading::{Element, GLANCE, MOMENT};
use crate::cdp::text;
use crate::keys::{Key, type_text};
use crate::outline::Kind;
use crate::page::{Page, settle};
use crate::{Error, Result, failed};

const MOST_KEYS: usize = 100;

/// What a page does in answer, such as opening a dialog or closing its tab, does not mean that the click or the key failed.
fn whatever_follows(outcome: Result<()>) -> Result<()> {
    if let Err(Error::Dialog | Error::Declined(_)) = outcome { Ok(()) } else { outcome }
}

/// The script's answer, unless it has found a fault.
pub fn faultless(answer: Value, name: &str) -> Result<Value> {
    answer["fault"].as_str().map_or(Ok(()), |fault| failed(format!("[{name}] {fault}"))).map(|()| answer)
}

impl Actor<'_> {
    /// Waits for an element to be in view, uncovered, enabled and still.
    async fn aim(&self, page: &Page<'_>, Element { handle, name }: &Element) -> Result<[f64; 2]> {
        const FRAME: Duration = Duration::from_millis(40);
        let (deadline, mut last, mut is_retry) = (Instant::now() + MOMENT, None, false);
        loop {
            let answer = page.run(handle, "aim", &[is_retry.into()]).await?;
            let is_late = Instant::now() > deadline;
            if let (Some(x), Some(y)) = (answer["x"].as_f64(), answer["y"].as_f64()) {
                let [left, top] = page.corner_of(&handle.frame).await?;
                let point = [left + x, top + y];
                // Chromium routes the mouse by what it last drew, so a frame that has just come into view may not get it yet.
                let is_reached = handle.frame.parent.is_none() || answer["isHovered"] == true;
                match (last.replace(point) == Some(point), is_reached) {
                    (true, true) => return Ok(point),
                    (_, true) if is_late => return Ok(point),
                    (_, false) if is_late => {
                        return failed(format!("[{name}] is in a frame that is covered by something else"));
                    }
                    (_, false) => page.mouse("mouseMoved", point, false).await?,
                    _ => {}
                }
                sleep(FRAME).await;
            } else if is_late {
                let cover = self.secrets().await?.brief(text(&answer["cover"]), 100);
                let cover = if cover.is_empty() { cover } else { format!(", which says \"{cover}\"") };
                return failed(format!("[{name}] {}{cover}", text(&answer["fault"])));
            } else if std::mem::replace(&mut is_retry, true) {
                sleep(GLANCE).await;
            }
        }
    }

    async fn point(&mut self, page: &Page<'_>, target: &str) -> Result<([f64; 2], String)> {
        let viewport = self.chromium.scene.borrow().viewport;
        let point =
            target.split_once(',').and_then(|(x, y)| x.trim().parse::<u32>().ok().zip(y.trim().parse::<u32>().ok()));
        match point {
            Some((x, y)) if x < viewport.width.into() && y < viewport.height.into() => {
                Ok(([x.into(), y.into()], format!("at {x},{y}")))
            }
            Some(_) => failed(format!("the window is {} by {}", viewport.width, viewport.height)),
            None => {
                let element = self.find(page, target, &[Kind::Control, Kind::Field, Kind::Text]).await?;
                if !page.describe(&element.handle).await?.options.is_empty() {
                    return failed(format!("[{}] is a list. Use `tools browser select`", element.name));
                }
                Ok((self.aim(page, &element).await?, format!("[{}]", element.name)))
            }
        }
    }

    pub(super) async fn click(&mut self, target: &str, only_hovers: bool) -> Result<String> {
        let page = self.page().await?;
        let (point, name) = self.point(&page, target).await?;
        if only_hovers {
            return whatever_follows(page.mouse("mouseMoved", point, false).await)
                .map(|()| format!("Pointed at {name}."));
        }
        whatever_follows(page.click(point).await).map(|()| format!("Clicked {name}."))
    }

    /// It always replaces the whole text. A secret with a letter more or less would no longer be known for one.
    pub(super) async fn type_in(&mut self, target: &str, text: &str, then_enter: bool) -> Result<String> {
        let page = self.page().await?;
        let element = self.find(&page, target, &[Kind::Field]).await?;
        let (about, name) = (page.describe(&element.handle).await?, &element.name);
        if about.is_picked {
            return faultless(page.run(&element.handle, "setValue", &[text.into()]).await?, name)
                .map(|_| format!("Set [{name}]."));
        }
        if !about.is_typed {
            return failed(format!("[{name}] can't be typed in"));
        }
        page.click(self.aim(&page, &element).await?).await?;
        // The click may have opened another box, as a search field's often does.
        let focused = match page.focused().await? {
            Some(focused) if page.describe(&focused).await?.is_typed => focused,
            _ => return failed(format!("[{name}] would not take the focus")),
        };
        page.run(&focused, "selectAll", &[]).await?;
        let (delete, enter): (Key, Key) = ("Backspace".parse()?, "Enter".parse()?);
        let mut remark = String::new();
        let typing = async {
            if text.is_empty() { delete.press(&page).await } else { type_text(&page, text).await }?;
            let held = page.describe(&focused).await?;
            if !held.is_password && held.value.split_whitespace().ne(text.split_whitespace()) {
                remark = format!(" It now holds \"{}\".", self.secrets().await?.brief(&held.value, 200));
            }
            if then_enter { enter.press(&page).await } else { Ok(()) }
        };
        whatever_follows(typing.await).map(|()| format!("Typed in [{name}].{remark}"))
    }

    pub(super) async fn select(&mut self, target: &str, wanted: Vec<String>) -> Result<String> {
        let page = self.page().await?;
        let Element { handle, name } = self.find(&page, target, &[Kind::Field]).await?;
        let (options, secrets) = (page.describe(&handle).await?.options, self.secrets().await?);
        if options.is_empty() {
            return failed(format!("[{name}] is not a plain list. Click it, and then click the option"));
        }
        let options: Vec<_> = options.iter().map(|option| secrets.scrub(option.trim())).collect();
        let place = |wanted: &String| {
            let wanted = wanted.trim().to_lowercase();
            let like: Vec<_> =
                (0..options.len()).filter(|place| options[*place].to_lowercase().contains(&wanted)).collect();
            let exact = like.iter().find(|place| options[**place].to_lowercase() == wanted);
            exact.or(like.first().filter(|_| like.len() == 1)).copied().ok_or_else(|| {
                Error::Failed(format!(
                    "[{name}] has no option that is plainly \"{wanted}\". It has: {}",
                    secrets.brief(&options.join(" | "), 4000)
                ))
            })
        };
        let places = wanted.iter().map(place).collect::<Result<Vec<_>>>()?;
        let chosen: Vec<_> = places.iter().map(|place| options[*place].as_str()).collect();
        let choice = page.run(&handle, "choose", &[places.into()]).await;
        whatever_follows(choice.and_then(|answer| faultless(answer, &name)).map(drop))?;
        Ok(format!("Chose {} in [{name}].", chosen.join(", ")))
    }

    pub(super) async fn scroll(&mut self, direction: &str, at: Option<String>) -> Result<String> {
        const FAR: f64 = 1e7;
        let (page, viewport) = (self.page().await?, self.chromium.scene.borrow().viewport);
        let [width, height] = [viewport.width, viewport.height].map(f64::from);
        let by = match direction {
            "down" => [0.0, height * 0.8],
            "up" => [0.0, height * -0.8],
            "right" => [width * 0.8, 0.0],
            "left" => [width * -0.8, 0.0],
            "bottom" => [0.0, FAR],
            "top" => [0.0, -FAR],
            target => return Ok(format!("Scrolled to {}.", self.point(&page, target).await?.1)),
        };
        let point = match &at {
            Some(target) => self.point(&page, target).await?.0,
            None => [width / 2.0, height / 2.0],
        };
        page.wheel(point, by).await?;
        settle(self.chromium).await?;
        let position = page.run(&page.main_document().await?, "position", &[]).await?;
        // On such a page it is a part that scrolls.
        if position[1] == 0 || at.is_some() {
            return Ok("Scrolled.".to_owned());
        }
        Ok(format!("Scrolled. The window is {} px down the page, of {} that it can go.", position[0], position[1]))
    }

    pub(super) async fn press(&mut self, keys: &str) -> Result<String> {
        let keys = keys.split_whitespace().map(str::parse).collect::<Result<Vec<Key>, _>>()?;
        if !(1..=MOST_KEYS).contains(&keys.len()) {
            return failed(format!("name from 1 to {MOST_KEYS} keys"));
        }
        for key in keys {
            let front = Page::in_front(self.chromium).await?;
            if front.tab.awaited.is_some() && key == "Escape".parse()? {
                front.stop_loading();
                continue;
            }
            let page = self.page().await?;
            if let Some(focused) = page.focused().await? {
                let (about, secrets) = (page.describe(&focused).await?, self.secrets().await?);
                let is_secret = secrets.are_in(&about.value)
                    || !about.value.is_empty() && secrets.fields.contains(&page.node_of(&focused).await?);
                if about.is_typed && is_secret && !key.only_moves_on() {
                    return failed(
                        "this field holds a secret, so only Enter, Tab and Escape work in it. `type` replaces it whole",
                    );
                }
            }
            whatever_follows(key.press(&page).await)?;
        }
        Ok("Pressed.".to_owned())
    }
}
