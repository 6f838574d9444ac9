//! The threads that listen: `control`, `net`, `gate` and `rest-N`.

use std::collections::BTreeMap;
use std::net::{Shutdown, TcpListener};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;

use super::home::Home;
use super::limits::Connections;
use super::roles;
use super::threads::{self, Threads};
use crate::api::Api;
use crate::control;
use crate::net::Net;
use crate::rest::{self, Gate, Hosts};
use crate::socket::SocketPath;

/// A command that stops reading must not hold up a shutdown.
const CONTROL_WRITE_TIMEOUT: Duration = Duration::from_secs(3);
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

/// The ports that the node listens on.
pub(super) struct Ports {
    rest: Option<TcpListener>,
    p2p: Option<TcpListener>,
    connections: Connections,
}

impl Ports {
    pub fn bind(home: &Home) -> Result<Self> {
        let bind = |address, key| {
            TcpListener::bind(address)
                .with_context(|| format!("cannot listen on {address}; set {key} in config.json to another address, or to null"))
        };
        let p2p = home.config.p2p_listen(&home.network.genesis);
        Ok(Self {
            connections: Connections::allowed(&home.config)?,
            rest: home.config.rest_listen.map(|at| bind(at, "rest_listen")).transpose()?,
            p2p: p2p.map(|at| bind(at, "p2p_listen")).transpose()?,
        })
    }

    /// REST comes up first, so that it is there for whoever has seen the control channel answer.
    pub fn serve(self, home: &Home, threads: &mut Threads) -> Result<()> {
        if let Some(listener) = self.rest {
            let address = listener.local_addr()?;
            serve_rest(listener, self.connections.http, home, threads)
                .context("cannot start the REST server")?;
            log::info!("REST listens on http://{address}");
        }
        if let Some(listener) = &self.p2p {
            log::info!("peers can connect to {}", listener.local_addr()?);
        }
        let config = home.config.clone();
        threads.spawn("net", move |api| {
            Ok(Net::new(self.p2p, &config, self.connections.peers, api)?.run()?)
        })?;
        threads.spawn("addresses", |api| roles::addresses(&api))?;
        let cannot_listen =
            || format!("cannot listen on {}", home.dir.path(control::SOCKET_FILE).display());
        let path = SocketPath::new(&home.dir, control::SOCKET_FILE).with_context(cannot_listen)?;
        let listener = path.listen().with_context(cannot_listen)?;
        threads.spawn("control", move |api| {
            serve_control(listener, self.connections.control, &api);
            path.remove();
            Ok(())
        })
    }
}

fn serve_rest(
    listener: TcpListener,
    max_clients: usize,
    home: &Home,
    threads: &mut Threads,
) -> Result<()> {
    let workers = home.config.rest_threads.get() as usize;
    let path = SocketPath::new(&home.dir, rest::SOCKET_FILE)?;
    let server =
        tiny_http::Server::from_listener(path.listen()?, None).map_err(|error| anyhow!(error))?;
    // The server removes its socket by this path when it is dropped, so the path is dropped second.
    let server = Arc::new((server, path));
    let (behind, hosts) =
        (server.clone(), Hosts::new(listener.local_addr()?, &home.config.rest_hosts));
    threads.spawn("gate", move |api| {
        let served =
            Gate::new(listener, &behind.1, workers, max_clients, hosts, &api).and_then(Gate::run);
        (0..workers).for_each(|_| behind.0.unblock());
        Ok(served?)
    })?;
    (0..workers).try_for_each(|number| {
        let server = server.clone();
        threads.spawn(&format!("rest-{number}"), move |api| {
            server.0.incoming_requests().for_each(|request| rest::respond(&api, request));
            anyhow::ensure!(api.shared.stop.is_requested(), "the REST server stopped");
            Ok(())
        })
    })
}

/// A thread for each client, since one may wait for a long time. More than `max_clients` wait for their turn.
fn serve_control(listener: UnixListener, max_clients: usize, api: &Api) {
    let (listener, stop) = (Arc::new(listener), &api.shared.stop);
    let waker = listener.clone();
    let _wake =
        stop.bell.listen(move || _ = rustix::net::shutdown(&*waker, rustix::net::Shutdown::Both));
    let clients = Mutex::new(BTreeMap::<u64, Arc<UnixStream>>::new());
    std::thread::scope(|scope| {
        for number in (0..).take_while(|_| !stop.is_requested()) {
            let room = clients.lock().len() < max_clients;
            let Some(stream) =
                room.then(|| listener.accept().ok()).flatten().map(|(stream, _)| Arc::new(stream))
            else {
                _ = stop.requested.recv_timeout(ACCEPT_PAUSE);
                continue;
            };
            _ = stream.set_write_timeout(Some(CONTROL_WRITE_TIMEOUT));
            clients.lock().insert(number, stream.clone());
            let clients = &clients;
            let spawned = threads::builder("control").spawn_scoped(scope, move || {
                control::serve(&stream, api);
                clients.lock().remove(&number);
            });
            if spawned.is_err() {
                clients.lock().remove(&number);
            }
        }
        // Reading only, so that an answer on its way, such as that to `stop`, still arrives.
        clients.lock().values().for_each(|stream| _ = stream.shutdown(Shutdown::Read));
    });
}
