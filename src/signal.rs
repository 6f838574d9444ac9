//! Telling other threads that something changed, without ever waiting for them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use crossbeam::channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;

/// Has room for its one answer, so no role ever waits to give it.
pub type Reply<T> = Sender<T>;

type Callback = dyn Fn() + Send + Sync;

/// Rings for every listener that still exists.
#[derive(Default)]
pub struct Bell(Mutex<Vec<Weak<Callback>>>);

/// Listens until it is dropped.
#[must_use]
pub struct Listener {
    _callback: Arc<Callback>,
}

/// A channel that has a message if the bell rang since it was last read.
pub struct Wakes {
    pub receiver: Receiver<()>,
    _listener: Listener,
}

impl Bell {
    /// `callback` runs on the ringer's thread, so it must not block.
    pub fn listen(&self, callback: impl Fn() + Send + Sync + 'static) -> Listener {
        let callback: Arc<Callback> = Arc::new(callback);
        let mut listeners = self.0.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(&callback));
        Listener { _callback: callback }
    }

    pub fn wakes(&self) -> Wakes {
        let (sender, receiver) = bounded(1);
        Wakes { receiver, _listener: self.listen(move || _ = sender.try_send(())) }
    }

    pub fn ring(&self) {
        self.0.lock().iter().filter_map(Weak::upgrade).for_each(|callback| callback());
    }
}

/// A value that one thread replaces and any thread reads.
pub struct Published<T> {
    value: ArcSwap<T>,
    pub changed: Bell,
}

impl<T> Published<T> {
    pub fn new(value: T) -> Self {
        Self { value: ArcSwap::from_pointee(value), changed: Bell::default() }
    }

    pub fn get(&self) -> Arc<T> {
        self.value.load_full()
    }

    pub fn set(&self, value: T) {
        self.value.store(Arc::new(value));
        self.changed.ring();
    }
}

/// The request to stop, in each form that a thread may wait on.
pub struct Stop {
    /// For long loops, and for signal handlers to set.
    pub flag: Arc<AtomicBool>,
    /// For `select!`: it disconnects.
    pub requested: Receiver<()>,
    /// For poll loops.
    pub bell: Bell,
    sender: Mutex<Option<Sender<()>>>,
}

impl Default for Stop {
    fn default() -> Self {
        let (sender, requested) = bounded(0);
        Self {
            flag: Arc::default(),
            requested,
            bell: Bell::default(),
            sender: Mutex::new(Some(sender)),
        }
    }
}

impl Stop {
    pub fn request(&self) {
        self.flag.store(true, Ordering::SeqCst);
        self.sender.lock().take();
        self.bell.ring();
    }

    pub fn is_requested(&self) -> bool {
        self.flag.load(Ordering::SeqCst)
    }
}
