//! The control channel: the operator's requests, over a Unix socket in the data directory.
//!
//! Each message is a u64 length and then Borsh: a `Request` one way, an `Answer<Response>` back.

use std::io::ErrorKind::{ConnectionRefused, InvalidData, NotFound, UnexpectedEof};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::api::{Api, Request, Response, Session};
use crate::disk::Dir;
use crate::protocol::encoded_len;
use crate::query::{Answer, Kind, STOPPING};
use crate::socket::SocketPath;

pub const SOCKET_FILE: &str = "control.sock";

/// The longest message, and so the largest block that `import` and `export` handle.
pub const MAX_MESSAGE_BYTES: u64 = 3 << 30;

fn send(stream: &UnixStream, message: &impl BorshSerialize) -> io::Result<()> {
    let mut writer = BufWriter::new(stream);
    writer.write_all(&encoded_len(message).to_le_bytes())?;
    message.serialize(&mut writer)?;
    writer.flush()
}

/// Memory follows the bytes that arrive, not the length that they claim.
fn receive<T: BorshDeserialize>(reader: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 8];
    reader.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    if length > MAX_MESSAGE_BYTES {
        let message = format!("a message of {length} bytes is over the limit");
        return Err(io::Error::new(InvalidData, message));
    }
    T::try_from_reader(&mut reader.take(length))
}

/// Answers one client's requests until it hangs up.
pub fn serve(stream: &Arc<UnixStream>, api: &Api) {
    let watched = stream.clone();
    let has_left = move || {
        let mut hangup = [PollFd::new(&*watched, PollFlags::empty())];
        poll(&mut hangup, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    };
    let mut session = Session::new(Api { has_left: Some(Arc::new(has_left)), ..api.clone() });
    let mut reader = BufReader::new(&**stream);
    loop {
        let (answer, understood) = match receive(&mut reader) {
            Ok(request) => (session.dispatch(request), true),
            Err(error) if error.kind() == UnexpectedEof => return,
            Err(error) => {
                let message = format!(
                    "the node cannot read the request ({error}); is it another release than this command?"
                );
                (Err(Kind::Invalid.because(message)), false)
            }
        };
        if send(stream, &answer).is_err() || !understood {
            return;
        }
    }
}

/// A connection to the node that runs in a data directory.
pub struct Client(BufReader<UnixStream>);

impl Client {
    /// `None` if no node is listening.
    pub fn connect(dir: &Dir) -> io::Result<Option<Self>> {
        match SocketPath::new(dir, SOCKET_FILE).and_then(|path| path.connect()) {
            Ok(stream) => Ok(Some(Self(BufReader::new(stream)))),
            Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn ask(&mut self, request: &Request) -> Answer<Response> {
        let answer = send(self.0.get_ref(), request).and_then(|()| receive(&mut self.0));
        answer.map_err(|error| {
            let message = format!("the node stopped before it answered ({error}); see its log");
            Kind::Unavailable.coded(STOPPING, message)
        })?
    }
}
