//! One skill's files, checked. Pure.

use base::ids::{Digest, Invalid};
use base::text::decode;
use gix::bstr::ByteSlice;
use machine::volume::VolumeFile;

use super::manifest::{Manifest, with_name};

pub const MANIFEST: &str = "SKILL.md";

pub const LARGEST_SKILL: u64 = 8 << 20;
pub const MOST_FILES: usize = 500;
pub const TOO_LARGE: &str = "a skill can have 500 files, and 8 MiB in all";

#[derive(Debug, Clone)]
pub struct Package {
    pub name: String,
    pub description: String,
    /// `SKILL.md` first.
    pub files: Vec<VolumeFile>,
    /// The front matter has no description, so that is the first paragraph.
    pub is_description_borrowed: bool,
}

impl Package {
    /// `folder_name` is the name of a skill that states none.
    pub fn new(mut files: Vec<VolumeFile>, folder_name: &str) -> Result<Self, Invalid> {
        if files.len() > MOST_FILES || files.iter().map(|file| file.content.len() as u64).sum::<u64>() > LARGEST_SKILL {
            return Err(Invalid(TOO_LARGE.to_owned()));
        }
        sort(&mut files);
        for (number, file) in files.iter().enumerate() {
            let is_inside = |other: &VolumeFile| {
                other.path.strip_prefix(&file.path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            };
            if !is_usable_path(&file.path) || files[number + 1..].iter().any(is_inside) {
                return Err(Invalid(format!("a skill can't have a file called {:?}", file.path)));
            }
        }
        for file in &mut files {
            tidy(file);
        }
        let Some(manifest) = files.first().filter(|file| file.path == MANIFEST) else {
            return Err(Invalid("there is no SKILL.md in it".to_owned()));
        };
        if manifest.content.contains(&0) {
            return Err(Invalid("its SKILL.md is not text. If it should be, save it as UTF-8".to_owned()));
        }
        let Manifest { name, description, is_description_borrowed } =
            Manifest::parse(&decode(&manifest.content, None).text, folder_name)?;
        Ok(Self { name, description, files, is_description_borrowed })
    }

    /// The same skill with a number after its name, also where its `SKILL.md` states that name or its folder.
    pub fn numbered(&self, number: u32) -> Self {
        let start: String = self.name.chars().take(60).collect();
        let mut copy = Self { name: format!("{}-{number}", start.trim_end_matches('-')), ..self.clone() };
        if let Ok(text) = str::from_utf8(&self.files[0].content) {
            let text = text.replace(&format!("/skills/{}/", self.name), &format!("/skills/{}/", copy.name));
            copy.files[0].content = with_name(&text, &copy.name).into_bytes();
        }
        copy
    }

    pub fn digest(&self) -> Digest {
        digest_of(&self.files)
    }
}

/// `SKILL.md` first, and the rest by path.
pub fn sort(files: &mut [VolumeFile]) {
    files.sort_by(|one, other| (one.path != MANIFEST, &one.path).cmp(&(other.path != MANIFEST, &other.path)));
}

/// The files must have been put in order by [`sort`].
pub fn digest_of(files: &[VolumeFile]) -> Digest {
    let line = |file: &VolumeFile| format!("{} {} {}\n", Digest::of(&file.content), file.is_executable, file.path);
    Digest::of(files.iter().map(line).collect::<String>())
}

/// Whether it stays inside the skill's folder, and a file system can have it.
pub fn is_usable_path(path: &str) -> bool {
    let has_bad_part = path.split('/').any(|part| matches!(part, "" | "." | "..") || part.len() > 255);
    !has_bad_part && path.len() <= 1000 && !path.contains(char::is_control)
}

/// Undoes what a Windows editor does to `SKILL.md` and to scripts, which don't run with a byte order mark or `\r\n`.
fn tidy(file: &mut VolumeFile) {
    let decoded = decode(&file.content, None);
    let is_script = decoded.text.starts_with("#!");
    file.is_executable |= is_script;
    // A script can have an archive after its text, of which no byte may change.
    let is_text_script = is_script && decoded.is_utf8 && !decoded.text.contains('\0');
    if file.path == MANIFEST {
        let bytes = if decoded.is_lossy { &file.content[..] } else { decoded.text.as_bytes() };
        file.content = bytes.replace("\r\n", "\n").replace("\r", "\n");
    } else if is_text_script && decoded.text.split('\n').next().is_some_and(|line| line.ends_with('\r')) {
        file.content = decoded.text.replace("\r\n", "\n").into_bytes();
    } else if is_text_script {
        file.content = decoded.text.as_bytes().to_vec();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_leaves_the_skill_or_clashes_with_another() {
        let file = |path: &str| VolumeFile {
            path: path.into(),
            is_executable: false,
            content: "---\nname: a\ndescription: b".into(),
        };
        assert!(Package::new(vec![file("x/y"), file(MANIFEST)], "").is_ok());
        for path in ["../x", "/x", "a//b", "a/./b", "SKILL.md", "SKILL.md/x", "a\nb"] {
            assert!(Package::new(vec![file(MANIFEST), file(path)], "").is_err(), "{path}");
        }
    }
}
