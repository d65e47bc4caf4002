//! `ingle serve`: puts the modules together, runs them, and takes them apart again.

use std::io::{self, IsTerminal};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use admin::Console;
use anyhow::{Context, Result, anyhow, bail};
use app::App;
use auth::{Auth, RelyingParty};
use backup::Backups;
use base::sys::{durable, return_freed_memory, socket, spawn};
use browser::Browsers;
use channel::Channels;
use connection::Connections;
use conversation::calls::Calls;
use gateway::Gateway;
use gateway::guard::SystemNetwork;
use http::api::users::SignInLink;
use http::entrance::Entrance;
use http::tls::Tls;
use http::{Answers, Door, Lists, Previews, PublicUrl, Rations, Services};
use import::Imports;
use machine::image::{ImageState, Images};
use machine::launcher::{Setup, SpawnedLauncher, unenforceable};
use machine::{Hooks, Isolation, Machines, kvm_problem};
use memory::Memories;
use model::Models;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use notify::Notifier;
use store::{Store, Time};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tool::workspace;
use vault::Vault;

use super::host::{self, DATABASE, SOCKET};
use super::last_run::ThisRun;
use super::settings::{self, Flags, Settings};
use super::{Global, footprint, output, privileges, users};

/// How long requests get to finish, once the machines have stopped.
const LAST_REQUESTS: Duration = Duration::from_secs(1);

/// What was set up with root's rights.
struct Prepared {
    data: PathBuf,
    setup: Setup,
    launcher: SpawnedLauncher,
    listener: TcpListener,
    /// Only if previews are to have a port that only root may open.
    preview_listener: Option<TcpListener>,
}

/// Does what needs root, and gives root up, before there is a runtime: that takes a process with one thread.
pub fn main(global: &Global, flags: Flags) -> Result<ExitCode> {
    host::require_root("serve")?;
    footprint::limit_heaps();
    start_logging()?;
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o077));
    let settings = settings::load(global, flags)?;
    let user = privileges::choose_account(settings.user.as_deref())?;
    let _lock = host::lock_data(&global.data)?;
    let data = global.data.canonicalize()?;
    let listener = listen(settings.listen, "--listen")?;
    let low_preview_port = settings.preview_listen.filter(|address| (1..1024).contains(&address.port()));
    let preview_listener = low_preview_port.map(|address| listen(address, "--preview-listen")).transpose()?;

    let (setup, launcher) = host::start_launcher(&data, Some(host::mount_pool(&data)?), &settings)?;
    for controller in unenforceable() {
        tracing::warn!(
            "this host offers no `{controller}` cgroup controller, so that limit on machines is not enforced"
        );
    }
    // Each of a machine's connections takes two. After the launcher has started, so that machines keep the usual limit.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    privileges::arrange(&data, &setup.images, user.as_ref()).context("can't set who owns the data folder")?;
    if let Some(user) = &user {
        privileges::become_user(user, [&data, &setup.images])?;
    }
    let prepared = Prepared { data, setup, launcher, listener, preview_listener };
    super::block_on(tokio::runtime::Builder::new_multi_thread(), run(settings, prepared))
}

async fn run(settings: Settings, prepared: Prepared) -> Result<ExitCode> {
    let Prepared { data, setup, launcher, listener, preview_listener } = prepared;
    // This needs nothing else, so it runs beside the rest of the start.
    let routes = tokio::task::spawn_blocking(http::Routes::make);
    let this_run = ThisRun::begin(&data);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let launcher = launcher.connect()?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let address = listener.local_addr()?;

    let public_url = settings.public_url.clone().unwrap_or_else(|| PublicUrl::of_listener(address));
    let tls = match settings.certificate_source()? {
        Some(source) => {
            let opened = Tls::open(source, &public_url, &data, launcher.clone()).await;
            Some(opened.map_err(|why| anyhow!("can't serve HTTPS: {why}"))?)
        }
        None => None,
    };
    let entrance = Entrance {
        public_url: public_url.clone(),
        tls,
        trusted_proxies: settings.trusted_proxies.clone().unwrap_or_default().0.into(),
        patience: settings.client_timeout,
        rations: Rations::new(settings.request_rate).into(),
    };
    durable::create_private_folder(&setup.machines)?;
    let store = open_store(&data.join(DATABASE))?;
    let isolation = Isolation::settle(&store, settings.isolation).await?;
    let auth = Auth::open(store.clone()).await?;
    let vault = Vault::open(&data.join(backup::archive::VAULT_KEY))?;
    let models = Models::new(store.clone(), vault.clone());
    let answers = Answers::new(store.clone(), vault.clone());
    let hooks = Hooks { work_in: workspace::work_in, quota_of: admin::quota_of };
    let (machines, supervisor) =
        Machines::open(store.clone(), &setup, launcher.clone(), isolation, settings.machines()?, hooks).await?;
    let calls = Arc::new(Calls::default());
    let (gateway, gateway_requests) = Gateway::new(
        store.clone(),
        vault.clone(),
        models.clone(),
        machines.clone(),
        Arc::new(SystemNetwork),
        calls.clone(),
        settings.gateway()?,
    );
    gateway.flush_log().await?;
    let notifier = Notifier::new(store.clone(), vault.clone(), Arc::new(gateway.clone()), public_url.to_string());
    let options = meaning::Options {
        folder: setup.images.join(meaning::FOLDER),
        idle: settings.memory_model_idle,
        recall_patience: settings.recall_patience,
    };
    let memories = Memories::open(memory::Parts {
        folder: data.join("memory"),
        store: store.clone(),
        vault: vault.clone(),
        models: models.clone(),
        machines: machines.clone(),
        gateway: gateway.clone(),
        meaning: meaning::Meaning::open(store.clone(), models.clone(), options).await?,
        replicate_after: settings.replicate_after,
    })?;
    let browsers = Browsers::new(store.clone(), vault.clone(), machines.clone(), gateway.clone(), settings.browsers());
    let (connections, breakages) = Connections::new(connection::Parts {
        store: store.clone(),
        vault: vault.clone(),
        gateway: gateway.clone(),
        public_url: public_url.to_string(),
        own_folders: vec![data.clone(), settings.images.clone()],
    });
    let app = App::open(app::Parts {
        store: store.clone(),
        models: models.clone(),
        machines: machines.clone(),
        supervisor,
        gateway: gateway.clone(),
        gateway_requests,
        calls,
        memories,
        browsers: browsers.clone(),
        connections: connections.clone(),
        breakages,
        files: data.join("files"),
        public_url: public_url.to_string(),
        patience: settings.turns(),
        last_end: this_run.last_end,
    })
    .await?;
    let App { agents, schedules, turns, .. } = app;
    let (relying_party, closing) = (RelyingParty::at(&public_url.to_string()), CancellationToken::new());
    spawn(closing.clone().run_until_cancelled_owned(notifier.clone().run()));
    spawn(closing.clone().run_until_cancelled_owned(schedules.clone().run()));
    let channels = Channels::open(channel::Parts {
        store: store.clone(),
        vault: vault.clone(),
        conversations: app.conversations.clone(),
        files: app.files.clone(),
        approvals: app.approvals.clone(),
        connections: connections.clone(),
        models: models.clone(),
        public_url: public_url.to_string(),
        telegram_api: settings.telegram_api.clone(),
    })
    .await?;
    let backups = Backups::open(backup::Parts {
        data: data.clone(),
        store: store.clone(),
        vault,
        agents: agents.clone(),
        recall: app.recall.clone(),
        machines: machines.clone(),
        closing: closing.clone(),
    })
    .await?;
    let imports = Imports::open(import::Parts {
        store: store.clone(),
        agents: agents.clone(),
        roster: app.roster.clone(),
        conversations: app.conversations.clone(),
        files: app.files.clone(),
        recall: app.recall.clone(),
        skills: app.skills.clone(),
        mcp: app.mcp.clone(),
        schedules: schedules.clone(),
        workspaces: app.workspaces.clone(),
        registry: app.registry.clone(),
        harnesses: app.harnesses.clone(),
        channels: channels.clone(),
        gateway: gateway.clone(),
        machines: machines.clone(),
        models: models.clone(),
    })
    .await?;
    let console = Console::new(admin::Parts {
        data: data.clone(),
        store,
        auth: auth.clone(),
        agents: agents.clone(),
        archive: app.archive.clone(),
        roster: app.roster.clone(),
        sharing: app.sharing.clone(),
        backups: backups.clone(),
        browsers: browsers.clone(),
        machines: machines.clone(),
        schedules: schedules.clone(),
    });
    spawn(closing.clone().run_until_cancelled_owned(backups.clone().run()));
    spawn(closing.clone().run_until_cancelled_owned(console.clone().enforce_retention()));
    entrance.tls.clone().map(|tls| spawn(tls.keep_fresh()));
    let previews =
        Previews::new(address, &public_url, settings.preview_listen, settings.preview_url, preview_listener)?;
    let services = Services {
        answers,
        previews,
        entrance,
        backups,
        console,
        auth,
        agents,
        approvals: app.approvals,
        archive: app.archive,
        conversations: app.conversations,
        files: app.files,
        forks: app.forks,
        harnesses: app.harnesses,
        points: app.points,
        undo: app.undo,
        mcp: app.mcp,
        overview: app.overview,
        recall: app.recall,
        registry: app.registry,
        roster: app.roster,
        sharing: app.sharing,
        skills: app.skills,
        channels,
        threads: app.threads,
        workspaces: app.workspaces,
        browsers,
        connections,
        gateway,
        imports,
        lists: Lists::default(),
        machines,
        models,
        notifier,
        schedules,
        public_url,
        relying_party,
        closing,
    };

    let local = socket::bind(&data.join(SOCKET)).context("can't listen on the local socket")?;
    // The data folder is open to the server's group.
    std::fs::set_permissions(data.join(SOCKET), std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    let (entrance, closing) = (services.entrance.clone(), services.closing.clone());
    let routers = routes.await?.serving(&services);
    let local = axum::serve(local, routers.local);
    let local = spawn(local.with_graceful_shutdown(closing.clone().cancelled_owned()).into_future());
    let door = Door { entrance, router: routers.public, offers_http2: true, closing };
    let public = spawn(door.serve(listener));
    announce(&services, address).await?;
    // Making the routers takes several times the memory that they keep.
    return_freed_memory();
    footprint::unmap_startup_code();
    spawn(build_image_if_missing(services.machines.images().clone()));

    let launcher_died = tokio::select! {
        _ = terminate.recv() => false,
        _ = interrupt.recv() => false,
        () = launcher.gone() => true,
    };
    tracing::info!("stopping");
    services.closing.cancel();
    // Turns first, so that none takes the end of its machine for a fault.
    turns.close().await;
    this_run.end()?;
    services.browsers.close().await;
    tokio::join!(services.channels.close(), services.connections.close(), services.machines.close());
    if let Err(error) = services.gateway.flush_log().await {
        tracing::warn!("the end of the network log is lost: {error}");
    }
    let _ = tokio::time::timeout(LAST_REQUESTS, async { tokio::join!(public, local) }).await;
    durable::remove(&data.join(SOCKET))?;
    if launcher_died {
        bail!("the launcher process died, and every machine with it. Start Ingle again");
    }
    Ok(ExitCode::SUCCESS)
}

fn start_logging() -> Result<()> {
    use tracing_subscriber::prelude::*;
    let wanted = std::env::var("INGLE_LOG").unwrap_or_else(|_| "warn,ingle=info,rmcp=off".to_owned());
    let filter: tracing_subscriber::filter::Targets = wanted.parse().context("INGLE_LOG is not valid")?;
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .with_ansi(io::stderr().is_terminal());
    let recent =
        tracing_subscriber::fmt::layer().with_writer(|| admin::recent_log::Writer).with_target(false).with_ansi(false);
    Ok(tracing_subscriber::registry().with(recent).with(lines.log_internal_errors(false)).with(filter).try_init()?)
}

/// `flag` is the one that chooses this address.
fn listen(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => {
            anyhow!("{address} is in use by another program. Stop that, or choose another port with {flag}")
        }
        _ => anyhow!("can't listen on {address}: {error}. Choose another address with {flag}"),
    })?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

fn open_store(path: &std::path::Path) -> Result<Store> {
    // SQLite's own limit is 512 bytes, less the endings of its journal files. It resolves /proc/self/fd, so that is no way round.
    const LONGEST_PATH: usize = 500;
    if path.as_os_str().len() > LONGEST_PATH {
        bail!(
            "the data folder's path is too long for SQLite: it can be at most {} bytes",
            LONGEST_PATH - DATABASE.len() - 1
        );
    }
    Store::open(path).map_err(|error| anyhow!("can't open {}: {error}", path.display()))
}

async fn announce(services: &Services, address: SocketAddr) -> Result<()> {
    let isolation = services.machines.isolation();
    tracing::info!("listening on {address}, with the {isolation} driver");
    match (isolation, kvm_problem()) {
        (Isolation::Namespace, _) => {
            tracing::warn!("machines share this host's kernel, which is a weaker wall than a microVM");
        }
        (Isolation::Firecracker, Some(problem)) => tracing::error!("machines will fail to start: {problem}"),
        (Isolation::Firecracker, None) => {}
    }
    // A link is a credential, so it is printed only while it is the only way in, and never into the journal.
    let admin = services.auth.first_admin().await?;
    let words = if admin.signed_in_at.is_none() && std::env::var_os("JOURNAL_STREAM").is_none() {
        let link = services.auth.create_link(&admin, Time::now()).await?;
        format!(
            "Ingle is ready. Sign in with this link:\n\n{}\n",
            users::link_words(&SignInLink::new(&services.entrance, link))
        )
    } else {
        format!("Ingle is ready at {}. `ingle link` prints a sign-in link.\n", services.public_url)
    };
    // Nobody need be reading.
    let _ = output::text(words);
    Ok(())
}

async fn build_image_if_missing(images: Images) {
    if images.state() == ImageState::Missing {
        let report = |step: &str, detail: &str| {
            if detail.is_empty() {
                tracing::info!("building the machine image: {step}");
            }
        };
        match super::image::build_with_progress(&images, false, report).await {
            Ok(id) => tracing::info!("the machine image {} is ready", id.short()),
            Err(error) => tracing::error!("{error}"),
        }
    }
}
