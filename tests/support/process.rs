//! The real binary, on a temporary directory and loopback ports that the system picks.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Only a hang takes this long. No test depends on how fast anything is.
const PATIENCE: Duration = Duration::from_secs(120);

/// Waits until `check` gives something.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A data directory, inside a scratch directory that a test may also use.
pub struct Home {
    scratch: TempDir,
    pub dir: PathBuf,
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(mut command: Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        let ran = Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        };
        assert!(!ran.stderr.contains("panicked"), "{command:?}: {ran:?}");
        ran
    }
}

impl Home {
    /// The data directory does not exist yet.
    pub fn empty() -> Self {
        let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Self { dir: scratch.path().join("data"), scratch }
    }

    pub fn dev() -> Self {
        Self::init(&[])
    }

    pub fn init(args: &[&str]) -> Self {
        let home = Self::empty();
        home.ok(&[&["init"], args].concat());
        home.configure(
            json!({ "rest_listen": "127.0.0.1:0", "p2p_listen": null, "min_free_disk_mib": 0 }),
        );
        home
    }

    /// Adds keys to `config.json`.
    pub fn configure(&self, keys: Value) -> &Self {
        let path = self.dir.join("config.json");
        let mut config: Value =
            fs::read(&path).map_or(json!({}), |bytes| serde_json::from_slice(&bytes).unwrap());
        config.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        fs::write(path, config.to_string()).unwrap();
        self
    }

    /// A path in the scratch directory.
    pub fn scratch(&self, name: &str) -> String {
        self.scratch.path().join(name).to_str().unwrap().into()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> String {
        fs::write(self.scratch(name), bytes).unwrap();
        self.scratch(name)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ting"));
        command
            .args(args)
            .env("TING_DATADIR", &self.dir)
            .env_remove("TING_LOG")
            .stdin(Stdio::null());
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        Ran::of(self.command(args))
    }

    /// Runs a line of bash in the scratch directory, with `ting` as the binary.
    pub fn shell(&self, line: &str) -> Command {
        let mut command = Command::new("bash");
        let binaries = Path::new(env!("CARGO_BIN_EXE_ting")).parent().unwrap();
        command
            .args(["-o", "pipefail", "-ec", line])
            .current_dir(self.scratch.path())
            .env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()))
            .env("TING_DATADIR", &self.dir)
            .stdin(Stdio::null());
        command
    }

    #[track_caller]
    pub fn sh(&self, line: &str) -> String {
        let ran = Ran::of(self.shell(line));
        assert_eq!(ran.code, Some(0), "{line}: {ran:?}");
        ran.stdout
    }

    /// Expects a failure whose message has these words.
    #[track_caller]
    pub fn sh_fails(&self, line: &str, words: &str) {
        let ran = Ran::of(self.shell(line));
        assert!(matches!(ran.code, Some(1 | 3)) && ran.stderr.contains(words), "{line}: {ran:?}");
    }

    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        let ran = self.run(args);
        assert_eq!(ran.code, Some(0), "{args:?}: {ran:?}");
        ran.stdout
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[args, &["--json"]].concat())).unwrap()
    }

    /// Expects this exit status, and a message with all of these words.
    #[track_caller]
    pub fn fails(&self, args: &[&str], code: i32, words: &[&str]) -> Ran {
        let ran = self.run(args);
        assert_eq!(ran.code, Some(code), "{args:?}: {ran:?}");
        for word in words {
            assert!(
                ran.stderr.contains(word) || ran.stdout.contains(word),
                "{args:?} does not say {word:?}: {ran:?}"
            );
        }
        ran
    }

    /// Whether or not a node runs.
    #[track_caller]
    pub fn status(&self) -> Value {
        let ran = self.run(&["status", "--json"]);
        serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"))
    }

    #[track_caller]
    pub fn tip_and_root(&self) -> (Value, Value) {
        let status = self.status();
        (status["tip"].clone(), status["state_root"].clone())
    }

    /// Every regular file in the data directory, with a hash of its bytes.
    pub fn files(&self) -> Vec<(PathBuf, blake3::Hash)> {
        fn visit(dir: &Path, found: &mut Vec<(PathBuf, blake3::Hash)>) {
            for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    visit(&path, found);
                } else if path.is_file() {
                    found.push((path.clone(), blake3::hash(&fs::read(path).unwrap())));
                }
            }
        }
        let mut found = vec![];
        visit(&self.dir, &mut found);
        found.sort_by(|a, b| a.0.cmp(&b.0));
        found
    }

    /// Starts `ting run`, without waiting for it.
    pub fn spawn(&self, args: &[&str]) -> Running {
        Running::spawn(self.command(&[&["run"], args].concat()), self.scratch.path())
    }

    /// Starts `ting run`, and waits until it serves.
    #[track_caller]
    pub fn start(&self, args: &[&str]) -> Running {
        self.spawn(args).ready()
    }
}

/// A node's process. Dropping it kills it.
pub struct Running {
    pub child: Child,
    log: PathBuf,
}

impl Running {
    pub fn spawn(mut command: Command, scratch: &Path) -> Self {
        let (file, log) = tempfile::NamedTempFile::new_in(scratch).unwrap().keep().unwrap();
        Self { child: command.stdout(Stdio::null()).stderr(file).spawn().unwrap(), log }
    }

    #[track_caller]
    pub fn ready(mut self) -> Self {
        eventually("the node is ready", || {
            assert!(self.child.try_wait().unwrap().is_none(), "the node exited: {}", self.log());
            self.log().contains("ready, with the tip").then_some(())
        });
        self
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// The address that follows `words` in the log.
    pub fn logged_address(&self, words: &str) -> SocketAddr {
        eventually(words, || self.log().split(words).nth(1)?.split_once('\n')?.0.parse().ok())
    }

    pub fn rest(&self) -> SocketAddr {
        self.logged_address("REST listens on http://")
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let status = eventually("the node exits", || self.child.try_wait().unwrap());
        assert!(!self.log().contains("panicked"), "{}", self.log());
        status
    }

    /// SIGTERM, which must end it cleanly.
    #[track_caller]
    pub fn stop(mut self) -> String {
        self.signal(Signal::TERM);
        assert_eq!(self.wait().code(), Some(0), "{}", self.log());
        self.log()
    }

    pub fn kill(self) {}

    pub fn get(&self, path: &str) -> Response {
        request(self.rest(), &format!("GET {path}"), &[], &[])
    }

    pub fn post(&self, path: &str, bytes: &[u8]) -> Response {
        request(
            self.rest(),
            &format!("POST {path}"),
            &["Content-Type: application/octet-stream"],
            bytes,
        )
    }

    pub fn post_json(&self, path: &str, body: Value) -> Response {
        request(
            self.rest(),
            &format!("POST {path}"),
            &["Content-Type: application/json"],
            body.to_string().as_bytes(),
        )
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

impl Response {
    /// Reads one response. Its body is short if the server broke off.
    pub fn read(reader: &mut impl BufRead) -> std::io::Result<Self> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if reader.read_line(&mut head)? == 0 {
                return Err(std::io::ErrorKind::UnexpectedEof.into());
            }
        }
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok())
            .unwrap_or(0);
        let mut body = vec![];
        reader.take(length).read_to_end(&mut body)?;
        Ok(Self { status: head[9..12].parse().unwrap(), head, body })
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", String::from_utf8_lossy(&self.body));
        self.json()
    }

    /// Expects this status, and an error with these words.
    #[track_caller]
    pub fn error(&self, status: u16, words: &str) {
        let body = String::from_utf8_lossy(&self.body);
        assert!(
            self.status == status && self.json()["error"].as_str().unwrap().contains(words),
            "{}: {body}",
            self.status
        );
    }
}

pub fn try_request(
    address: SocketAddr,
    line: &str,
    headers: &[&str],
    body: &[u8],
) -> std::io::Result<Response> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let head = format!(
        "{line} HTTP/1.1\r\nHost: {address}\r\n{headers}Content-Length: {}\r\n\r\n",
        body.len()
    );
    stream.write_all(&[head.as_bytes(), body].concat())?;
    Response::read(&mut BufReader::new(stream))
}

pub fn request(address: SocketAddr, line: &str, headers: &[&str], body: &[u8]) -> Response {
    try_request(address, line, headers, body).unwrap()
}
