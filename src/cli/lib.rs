//! The command line. Apart from `serve`, `image`, `doctor`, `restore`, `bench` and `schedule next`, each command is a thin client of the API.

mod admin;
mod agents;
mod approvals;
mod ask;
mod backup;
mod bench;
mod browser;
mod budgets;
mod channels;
mod checkpoints;
mod client;
mod confirm_restore;
mod connections;
mod conversations;
mod devices;
mod doctor;
mod egress;
mod examples;
mod footprint;
mod global;
mod harnesses;
mod hidden;
mod host;
mod image;
mod import;
mod last_run;
mod logins;
mod machines;
mod mcp;
mod memory;
mod memory_model;
mod nightly;
mod output;
mod passage;
mod prices;
mod privileges;
mod providers;
mod quota;
mod reach;
#[cfg(test)]
mod reference;
mod schedules;
mod search;
mod secrets;
mod send_upload;
mod serve;
mod settings;
mod sharing;
mod sign_in;
mod skills;
mod undo;
mod users;
mod voice;
mod webhooks;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use machine::launcher;

use self::client::Client;
use self::global::Global;
use self::output::Output;

/// Persistent AI agents on your own server, each in its own microVM.
#[derive(Parser)]
#[command(name = "ingle", version)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is only ever one")]
enum Command {
    /// Run the server
    Serve(settings::Flags),
    /// Build the image that machines boot
    #[command(subcommand)]
    Image(image::Command),
    /// Check this host, with the settings that `serve` would have, and say how to mend what is wrong
    Doctor(settings::Flags),
    /// Measure a cold boot, a suspend and a wake on this host, phase by phase. It needs no server, and can run beside one
    Bench(bench::Options),
    /// Put a backup back, with the server stopped. Its passphrase is in INGLE_BACKUP_PASSPHRASE, or is asked for
    Restore(backup::Restore),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    #[command(flatten)]
    Client(ClientCommand),
    #[command(hide = true)]
    SettingsText,
    #[command(hide = true)]
    MemoryWorker {
        folder: std::path::PathBuf,
        #[arg(long)]
        background: bool,
    },
}

#[derive(Subcommand)]
enum ClientCommand {
    /// Print a one-time sign-in link and code
    Link { user: Option<String> },
    /// Add, invite, change and list users
    #[command(subcommand)]
    User(users::UserCommand),
    /// Make and revoke API tokens
    #[command(subcommand)]
    Token(users::TokenCommand),
    /// List and sign out browsers
    #[command(subcommand)]
    Device(devices::DeviceCommand),
    /// List and remove passkeys
    #[command(subcommand)]
    Passkey(devices::PasskeyCommand),
    /// Test notifications, choose where they go, and set quiet hours
    #[command(subcommand)]
    Push(devices::PushCommand),
    /// Say where models are
    #[command(subcommand)]
    Provider(providers::Command),
    /// Say what models cost
    #[command(subcommand)]
    Price(prices::Command),
    /// Create, change, list, share, fork, import and delete agents
    #[command(subcommand)]
    Agent(Box<agents::Command>),
    /// Show an agent's budget, or your own, and how much of it has gone
    Budget { agent: Option<String> },
    /// Show the memory, disk and processes that a user's machines may have, or as an admin, set them
    Quota(quota::Options),
    /// Have an agent do something later, or regularly
    #[command(subcommand)]
    Schedule(schedules::Command),
    /// Let other services wake an agent
    #[command(subcommand)]
    Webhook(webhooks::Command),
    /// Add skills, and enable them for agents
    #[command(subcommand)]
    Skill(skills::Command),
    /// Install Claude Code, Codex, opencode or another ACP program, for agents to use
    #[command(subcommand)]
    Harness(harnesses::Command),
    /// Connect mail, calendars, APIs, SSH keys and folders, and grant them to agents
    #[command(subcommand)]
    Connection(Box<connections::Command>),
    /// Reach agents from Telegram, or by mail
    #[command(subcommand)]
    Channel(channels::Command),
    /// Choose what turns speech into text
    #[command(subcommand)]
    Voice(voice::Command),
    /// Give an agent the tools of MCP servers
    #[command(subcommand)]
    Mcp(mcp::Command),
    /// Send an agent a message, and print its reply as it comes
    Ask(ask::Ask),
    /// List, search, show, stop and keep conversations
    #[command(subcommand)]
    Conversation(conversations::Command),
    /// Run a command in an agent's machine, passing its input, output and exit code through
    Exec(machines::Exec),
    /// See or change the state of an agent's machine
    #[command(subcommand)]
    Machine(machines::Command),
    /// Undo an agent's last turn, or go back to a restore point: its files, notes and conversations
    Undo(undo::Undo),
    /// Reverse an agent's last undo
    Redo(undo::Redo),
    /// Keep restore points with names, and put their files back
    #[command(subcommand)]
    Checkpoint(checkpoints::Command),
    /// Read, search, edit and move what an agent remembers
    #[command(subcommand)]
    Memory(memory::Command),
    /// Say what an agent may reach, and see where it has been
    #[command(subcommand)]
    Egress(egress::Command),
    /// Let agents use credentials without holding them
    #[command(subcommand)]
    Secret(secrets::Command),
    /// Keep browser profiles that stay signed in, and lend them to agents
    #[command(subcommand)]
    Browser(browser::Command),
    /// Have passwords typed into sites for agents, unseen
    #[command(subcommand)]
    Login(logins::Command),
    /// Answer agents' questions
    #[command(subcommand)]
    Approval(approvals::Command),
    /// Set up the service that agents search the web with
    #[command(subcommand)]
    Search(search::Command),
    /// See the whole box: its health, machines, costs and audit log
    #[command(subcommand)]
    Admin(admin::Command),
    /// Save everything in one encrypted file, while agents work. Its passphrase is in INGLE_BACKUP_PASSPHRASE, or is asked for
    Backup(backup::Backup),
    /// Take a backup every night, to a folder or S3
    #[command(subcommand)]
    Nightly(nightly::Command),
}

fn command() -> clap::Command {
    examples::add(Cli::command(), "ingle")
}

fn parse_arguments() -> Cli {
    /// What starts the server, without the hundreds of other commands, whose parser takes a tenth of a start to build.
    #[derive(Parser)]
    struct OnlyServe {
        #[command(flatten)]
        global: Global,
        #[command(subcommand)]
        command: Serve,
    }
    #[derive(Subcommand)]
    enum Serve {
        Serve(settings::Flags),
    }

    match OnlyServe::try_parse() {
        Ok(OnlyServe { global, command: Serve::Serve(flags) }) => Cli { global, command: Command::Serve(flags) },
        Err(_) => Cli::from_arg_matches(&command().get_matches()).unwrap_or_else(|error| error.exit()),
    }
}

fn completions(shell: clap_complete::Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "ingle", &mut script);
    output::text(String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS)
}

/// Prints the settings file in UTF-8, however it was saved, for install.sh to edit.
fn settings_text(global: &Global) -> Result<ExitCode> {
    let bytes = std::fs::read(global.data.join(host::SETTINGS))?;
    let text = base::text::decode(&bytes, None).text;
    std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

pub fn main() -> ExitCode {
    // Each start of a machine runs the second of these, so they don't wait for the parser of all the other commands to be built.
    // Both fork, and so must start with no runtime and no threads.
    match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [name] if name == "launcher" => return exit_with_console(launcher::serve::main()),
        [name, assignment] if name == "launcher-task" => {
            return exit_with_console(launcher::task::main(&assignment.to_string_lossy()));
        }
        _ => {}
    }
    let Cli { global, command } = parse_arguments();
    let outcome = match command {
        // It confines itself before it starts any thread.
        Command::MemoryWorker { folder, background } => {
            meaning::worker::main(&folder, background).map(|()| ExitCode::SUCCESS).map_err(Into::into)
        }
        Command::Serve(flags) => serve::main(&global, flags),
        Command::Image(command) => {
            block_on(tokio::runtime::Builder::new_current_thread(), image::run(&global, command))
        }
        Command::Doctor(flags) => block_on(tokio::runtime::Builder::new_current_thread(), doctor::run(&global, flags)),
        Command::Bench(options) => bench::main(&global, options),
        Command::Restore(restore) => backup::restore(&global, restore).map(|()| ExitCode::SUCCESS),
        Command::Completions { shell } => completions(shell),
        Command::SettingsText => settings_text(&global),
        Command::Client(ClientCommand::Schedule(schedules::Command::Next(next))) => {
            schedules::next(Output { json: global.json }, next).map(|()| ExitCode::SUCCESS)
        }
        Command::Client(command) => {
            block_on(tokio::runtime::Builder::new_current_thread(), run_client(&global, command))
        }
    };
    outcome.unwrap_or_else(|error| {
        // Whoever was reading, such as `head`, has had enough.
        if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != std::io::ErrorKind::BrokenPipe) {
            output::note(format_args!("error: {error:#}"));
        }
        ExitCode::FAILURE
    })
}

fn block_on(mut builder: tokio::runtime::Builder, command: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A thread may be stuck in a read of standard input.
    runtime.shutdown_background();
    outcome
}

fn exit_with_console(outcome: std::io::Result<()>) -> ExitCode {
    outcome.map_or_else(
        |error| {
            output::note(error);
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn run_client(global: &Global, command: ClientCommand) -> Result<ExitCode> {
    let (client, output) = (Client::new(global)?, Output { json: global.json });
    match command {
        ClientCommand::Link { user } => users::link(client.acting_as(user), output).await?,
        ClientCommand::User(command) => users::user(client, output, command).await?,
        ClientCommand::Token(command) => users::token(client, output, command).await?,
        ClientCommand::Device(command) => devices::device(client, output, command).await?,
        ClientCommand::Passkey(command) => devices::passkey(client, output, command).await?,
        ClientCommand::Push(command) => devices::push(client, output, command).await?,
        ClientCommand::Price(command) => prices::run(client, output, command).await?,
        ClientCommand::Provider(command) => providers::run(client, output, command).await?,
        ClientCommand::Agent(command) => agents::run(client, output, *command).await?,
        ClientCommand::Budget { agent } => budgets::show(client, output, agent).await?,
        ClientCommand::Quota(options) => quota::run(client, output, options).await?,
        ClientCommand::Schedule(command) => schedules::run(client, output, command).await?,
        ClientCommand::Webhook(command) => webhooks::run(client, output, command).await?,
        ClientCommand::Harness(command) => harnesses::run(client, output, command).await?,
        ClientCommand::Skill(command) => skills::run(client, output, command).await?,
        ClientCommand::Connection(command) => connections::run(client, output, *command).await?,
        ClientCommand::Channel(command) => channels::run(client, output, command).await?,
        ClientCommand::Voice(command) => voice::run(client, output, command).await?,
        ClientCommand::Mcp(command) => mcp::run(client, output, command).await?,
        ClientCommand::Ask(ask) => ask::run(client, output, ask).await?,
        ClientCommand::Conversation(command) => conversations::run(client, output, command).await?,
        ClientCommand::Machine(command) => machines::run(client, output, command).await?,
        ClientCommand::Checkpoint(command) => checkpoints::run(client, output, command).await?,
        ClientCommand::Undo(options) => undo::undo(client, output, options).await?,
        ClientCommand::Redo(options) => undo::redo(client, output, options).await?,
        ClientCommand::Memory(command) => memory::run(client, output, command).await?,
        ClientCommand::Egress(command) => egress::run(client, output, command).await?,
        ClientCommand::Secret(command) => secrets::run(client, output, command).await?,
        ClientCommand::Browser(command) => browser::run(client, output, command).await?,
        ClientCommand::Login(command) => logins::run(client, output, command).await?,
        ClientCommand::Approval(command) => approvals::run(client, output, command).await?,
        ClientCommand::Search(command) => search::run(client, output, command).await?,
        ClientCommand::Admin(command) => admin::run(client, output, command).await?,
        ClientCommand::Backup(options) => backup::backup(client, &global.data, output, options).await?,
        ClientCommand::Nightly(command) => nightly::run(client, &global.data, output, command).await?,
        ClientCommand::Exec(exec) => return machines::exec(client, output, exec).await,
    }
    Ok(ExitCode::SUCCESS)
}
