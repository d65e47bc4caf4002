//! Conversations' titles, which the model writes.

use reqwest::Method;

use crate::support::model::say;
use crate::support::*;

/// Starts a conversation as the app's page does, and waits for its first turn.
async fn turn_in_the_app(server: &Server, text: &str) -> String {
    let send = server.anonymous(Method::POST, "/agents/ada").header("cookie", server.sign_in("admin").await);
    assert!(send.form(&[("text", text)]).send().await.unwrap().status().is_redirection());
    let conversation = server.latest_conversation().await;
    server.after_turns(&conversation, 1).await;
    conversation
}

#[tokio::test]
async fn a_persons_conversation_gets_one_title_which_is_metered_and_a_programs_gets_none() {
    let (server, model) = Server::with_model("anthropic").await;
    model.title("“Boiler service”");
    model.script([say("No."), say("In October."), say("Yes.")]);
    let (from_a_program, _) = server.turn("Is the boiler on?").await;

    let conversation = turn_in_the_app(&server, "When is the boiler serviced?").await;
    until("the title is written", async || server.get(&conversation).await["title"] == "Boiler service").await;
    model.title("Another title");
    server.next_turn(&conversation, "Every year?").await;

    let database = server.database();
    let calls: u32 = database.query_row("SELECT count(*) FROM usage", [], |row| row.get(0)).unwrap();
    assert_eq!((calls, model.requests().len()), (4, 4));
    assert_eq!(server.get(&from_a_program).await["title"], "Is the boiler on?");
}
