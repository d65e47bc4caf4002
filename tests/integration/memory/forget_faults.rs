//! A forget that a fault cuts off.

use crate::support::campaign::{Campaign, command};
use crate::support::*;

#[tokio::test]
async fn through_every_fault_a_note_is_forgotten_wholly_or_not_at_all_and_no_other_is_lost() {
    let mut server = Server::with_agent().await;
    let mut campaign = Campaign::begin(&mut server).await;
    for round in Campaign::rounds() {
        let (path, secret) = (format!("private-{round}.md"), format!("The quokka has the number {round}."));
        server.write_note(&path, &secret).await;
        server.sh(&format!("echo {round} >/memory/kept.md")).await.ok();
        let forget = ["memory", "forget", "ada", &path];
        let work = command(&server, &forget);
        let is_acknowledged = campaign.cut_off(&mut server, work).await;

        if !is_acknowledged && server.note(&path).await.is_some() {
            // If the start is finishing the first forget, this one finds nothing.
            server.cli(&forget).await;
        }
        let is_gone =
            async || !server.git("cat-file --batch-all-objects --batch | tr -cd '[:print:]'").await.contains(&secret);
        assert!(is_gone().await || !is_acknowledged);
        until("it is in no object", is_gone).await;
        server.git("fsck --strict").await;
        assert_eq!(server.sh("cat /memory/kept.md; ! grep -r quokka /memory").await.ok(), format!("{round}\n"));
    }
}
