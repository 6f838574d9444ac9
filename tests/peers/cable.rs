//! A loopback port that stays the test's own while the node behind it is killed or cut off.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;

pub struct Cable {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    target: Option<SocketAddr>,
    streams: Vec<TcpStream>,
}

fn pump(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    _ = to.set_nodelay(true);
    std::thread::spawn(move || {
        _ = io::copy(&mut from, &mut to);
        _ = to.shutdown(Shutdown::Both);
    });
}

impl Cable {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let cable = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = cable.state.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut state = state.lock();
                if let Some(Ok(far)) = state.target.map(TcpStream::connect) {
                    pump(&near, &far);
                    pump(&far, &near);
                    state.streams.extend([near, far]);
                }
            }
        });
        cable
    }

    /// Leads to `target` from now on, or nowhere. A change breaks the connections that it carries.
    pub fn plug(&self, target: Option<SocketAddr>) {
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.target, target) != target {
            state.streams.drain(..).for_each(|stream| _ = stream.shutdown(Shutdown::Both));
        }
    }
}
