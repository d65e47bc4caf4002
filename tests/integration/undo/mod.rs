//! Invariant 15: every turn can be undone, and so can the undo.

mod crashes;
mod earlier_versions;
mod points;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::model::{Model, Step, bash, say};
use crate::support::*;

const SET_UP: &str = "mkdir taxes; echo 1200 >taxes/2025; printf 'milk\\nbread\\n' >list; echo old >/etc/package; \
    echo The boiler is serviced in October. >/memory/boiler.md";
const TIDY_UP: &str = "rm -rf taxes; sed -i s/milk/tea/ list; echo done >report; echo new >/etc/package; \
    echo The boiler is serviced in May. >/memory/boiler.md";
const LOOK: &str = "ls; cat list /etc/package /memory/boiler.md";
const BEFORE: &str = "list\ntaxes\nmilk\nbread\nold\nThe boiler is serviced in October.\n";
const AFTER: &str = "list\nreport\ntea\nbread\nnew\nThe boiler is serviced in May.\n";

/// Two turns of one conversation, which is returned. The second does harm.
pub async fn after_a_bad_turn() -> (Server, Model, String) {
    let (server, model) = Server::with_model("anthropic").await;
    model.script([bash(SET_UP), say("All set."), bash(TIDY_UP), say("I have tidied up.")]);
    let conversation = server.turn("Set things up").await.0;
    server.next_turn(&conversation, "Tidy my files").await.reply();
    (server, model, conversation)
}

/// Names the turn of the conversation's message with this text.
pub async fn turn_of(server: &Server, conversation: &str, text: &str) -> Value {
    let events = server.events(conversation).await;
    let message = events.of("message").into_iter().find(|message| message["text"] == text).unwrap();
    json!({"conversation": id_of(conversation), "turn": message["seq"]})
}

async fn preview(server: &Server, turn: &Value) -> Value {
    let conversation = turn["conversation"].as_str().unwrap();
    server.get(&format!("/agents/ada/undo?conversation={conversation}&turn={}", turn["turn"])).await
}

pub async fn points(server: &Server) -> Vec<Value> {
    server.cli(&["undo", "ada", "--list", "--json"]).await.json().as_array().unwrap().clone()
}

fn field(list: &Value, name: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[name].clone()).collect()
}

async fn undo_and_redo() {
    let (server, model, conversation) = after_a_bad_turn().await;
    let changes = server.get("/agents/ada/undo").await["of_turn"].take();
    assert_eq!(
        field(&changes["files"], "path"),
        json!(["/workspace/list", "/workspace/report", "/workspace/taxes/2025"])
    );
    assert_eq!(field(&changes["files"], "change"), json!(["changed", "added", "removed"]));
    assert_eq!(field(&changes["files"][0]["lines"], "kind"), json!(["removed", "added", "same"]));
    assert_eq!(changes["system_files"], json!(["/etc/package"]));
    assert_eq!(field(&changes["notes"], "path"), json!(["boiler.md"]));

    let unasked = server.cli(&["undo", "ada"]).await.failure();
    ["removed /workspace/taxes/2025", "Add --yes"].iter().for_each(|part| assert_has(&unasked, part));
    assert_eq!(server.sh(LOOK).await.ok(), AFTER);
    assert_has(server.cli(&["undo", "ada", "--yes"]).await.ok(), "1 turn, with its files and notes");
    assert_eq!(server.sh(LOOK).await.ok(), BEFORE);
    assert_has(server.note("boiler.md").await.unwrap(), "October");
    assert_has(server.git("log -p -- boiler.md").await, "+The boiler is serviced in May.");
    assert_has(server.events(&conversation).await.texts("reply").concat(), "I have tidied up.");

    server.cli(&["redo", "ada", "--yes"]).await.ok();
    assert_eq!(server.sh(LOOK).await.ok(), AFTER);
    assert_has(server.cli(&["redo", "ada", "--yes"]).await.failure(), "no undo to redo");
    model.script([say("Yes.")]);
    server.next_turn(&conversation, "Is it tidy?").await.reply();
    ["I have tidied up.", "has redone them"].iter().for_each(|part| assert_has(model.last_request(), part));
}

#[tokio::test]
async fn an_undo_puts_back_files_packages_and_notes_and_a_redo_reverses_it() {
    undo_and_redo().await;
}

#[tokio::test]
#[ignore = "needs Firecracker: `tests/lab` runs it"]
async fn on_firecracker_a_turn_is_undone_and_redone() {
    undo_and_redo().await;
}

#[tokio::test]
async fn the_model_goes_on_as_if_the_turn_had_not_happened_and_search_does_not_find_it() {
    let (server, model, conversation) = after_a_bad_turn().await;
    let finds = async || {
        let in_conversations = server.cli(&["conversation", "search", "tidied"]).await.ok().contains("ada");
        (in_conversations, !server.search("tidied").await.is_empty())
    };
    until("it is found", async || finds().await == (true, true)).await;
    server.cli(&["undo", "ada", "--yes"]).await.ok();
    assert_eq!(finds().await, (false, false));

    model.script([say("1200.")]);
    server.next_turn(&conversation, "What do I owe?").await.reply();
    let request = model.last_request();
    assert!(!request.contains("Tidy my files") && !request.contains("rm -rf"), "{request}");
    ["All set.", "The user has undone the turns that came here"].iter().for_each(|part| assert_has(&request, part));
}

#[tokio::test]
async fn the_preview_has_later_turns_other_conversations_and_the_users_own_edits_and_binds_the_undo() {
    let (server, _model, conversation) = after_a_bad_turn().await;
    server.next_turn(&conversation, "!echo later >later").await;
    let other = server.turn("!echo other >other").await.0;
    server.sh("echo mine >mine").await.ok();
    server.write_note("mine.md", "My own note").await;
    server.post("/agents/ada/schedules", json!({"text": "!true", "every": "1d"})).await;

    let mut turn = turn_of(&server, &conversation, "Tidy my files").await;
    let seen = preview(&server, &turn).await;
    assert_eq!(
        field(&seen["since"]["files"], "path"),
        json!(["/workspace/later", "/workspace/mine", "/workspace/other"])
    );
    assert_eq!(field(&seen["since"]["notes"], "path"), json!(["mine.md"]));
    assert_eq!(field(&seen["conversations"], "id"), json!([id_of(&conversation), id_of(&other)]));
    assert_eq!(field(&seen["conversations"][0]["undone"], "asked"), json!(["Tidy my files", "!echo later >later"]));
    assert_has(seen["out_of_reach"].to_string(), "1 schedule");

    server.next_turn(&other, "!echo unseen >unseen").await;
    turn["seen"] = seen["seen"].clone();
    let (status, problem) = server.call(Method::POST, "/agents/ada/undo", turn.clone()).await;
    assert_eq!(status, 409);
    assert_has(problem.to_string(), "more has happened since you looked");

    turn["seen"] = preview(&server, &turn).await["seen"].take();
    server.post("/agents/ada/undo", turn.clone()).await;
    assert_eq!(server.sh(LOOK).await.ok(), BEFORE);
    assert_eq!((server.note("mine.md").await, server.events(&other).await.of("rewound").len()), (None, 1));
    assert_has(server.call(Method::POST, "/agents/ada/undo", turn).await.1.to_string(), "undone already");

    server.cli(&["redo", "ada", "--yes"]).await.ok();
    assert_eq!(server.sh("cat mine unseen /memory/mine.md").await.ok().trim(), "mine\nunseen\nMy own note");
}

#[tokio::test]
async fn undos_in_a_row_go_further_back_and_redos_come_forward_again() {
    let server = Server::with_agent().await;
    let conversation = server.turn("!echo 1 >>file").await.0;
    for number in [2, 3] {
        server.next_turn(&conversation, &format!("!echo {number} >>file")).await;
    }
    for (command, expected) in
        [("undo", "12"), ("undo", "1"), ("undo", ""), ("redo", "1"), ("redo", "12"), ("redo", "123")]
    {
        server.cli(&[command, "ada", "--yes"]).await.ok();
        assert_eq!(server.sh("cat file | tr -d '\\n'").await.ok(), expected);
    }
}

#[tokio::test]
async fn an_undo_stops_a_turn_that_is_under_way() {
    let (server, model) = Server::with_model("anthropic").await;
    server.sh("echo kept >file").await.ok();
    model.script([bash("rm file; touch /run/begun; sleep 1000")]);
    let conversation = server.begin("Go").await;
    until("it has begun", async || server.sh("test -e /run/begun").await.code == 0).await;
    server.cli(&["undo", "ada", "--yes"]).await.ok();
    assert_eq!(server.get(&conversation).await["state"], "idle");
    assert_eq!(server.sh("cat file; ! pgrep -x sleep").await.ok(), "kept\n");
}

#[tokio::test]
async fn an_edited_message_takes_the_place_of_its_turn() {
    let (server, model, conversation) = after_a_bad_turn().await;
    let mut turn = turn_of(&server, &conversation, "Tidy my files").await;
    turn["text"] = " ".into();
    assert_eq!(server.call(Method::POST, "/agents/ada/undo", turn.clone()).await.0, 422);
    assert_eq!(server.sh(LOOK).await.ok(), AFTER);

    model.script([bash(LOOK), say("I have only looked.")]);
    turn["text"] = "Only look at my files".into();
    server.post("/agents/ada/undo", turn).await;
    let events = server.after_turns(&conversation, 3).await;
    assert_eq!((events.reply(), events.results()[2]), ("I have only looked.", BEFORE));
    assert!(!model.last_request().contains("Tidy my files"));
}

#[tokio::test]
async fn undoing_a_turn_that_changed_nothing_leaves_everything_else_alone() {
    let (server, model) = Server::with_model("anthropic").await;
    model.script([say("Paris.")]);
    let conversation = server.turn("What is the capital of France?").await.0;
    server.turn("!echo kept >file; sleep 1000 &").await;
    server.post("/agents/ada/undo", turn_of(&server, &conversation, "What is the capital of France?").await).await;
    assert_eq!(server.events(&conversation).await.of("rewound").len(), 1);
    assert_eq!(server.sh("cat file; pgrep -cx sleep").await.ok(), "kept\n1\n");
}

#[tokio::test]
async fn the_model_is_told_when_a_checkpoint_has_been_restored() {
    let (server, model) = Server::with_model("anthropic").await;
    server.sh("true").await.ok();
    server.cli(&["checkpoint", "create", "ada", "empty"]).await.ok();
    model.script([bash("echo draft >file"), say("Written."), Step { text: "Let me look.".into(), ..Step::default() }]);
    let conversation = server.turn("Write").await.0;
    server.cli(&["checkpoint", "restore", "ada", "empty"]).await.ok();
    server.next_turn(&conversation, "Go on").await.reply();
    assert_has(model.last_request(), "has put your machine back to an earlier state");
}
