//! A cache with a bound on its bytes. What was used least recently leaves first.

use std::hash::Hash;

use lru::LruCache;

pub struct ByteCache<K, V> {
    entries: LruCache<K, (V, usize)>,
    bytes: usize,
    max_bytes: usize,
    max_entries: usize,
}

impl<K: Hash + Eq, V: Clone> ByteCache<K, V> {
    pub fn new(max_bytes: usize, max_entries: usize) -> Self {
        Self { entries: LruCache::unbounded(), bytes: 0, max_bytes, max_entries }
    }

    /// How many entries it has, and their bytes.
    pub fn size(&self) -> (usize, usize) {
        (self.entries.len(), self.bytes)
    }

    pub fn get(&mut self, key: &K) -> Option<V> {
        self.entries.get(key).map(|(value, _)| value.clone())
    }

    /// A value that is larger than the whole cache is not kept.
    pub fn put(&mut self, key: K, value: V, bytes: usize) {
        if bytes > self.max_bytes {
            return;
        }
        self.bytes += bytes;
        self.bytes -= self.entries.put(key, (value, bytes)).map_or(0, |(_, replaced)| replaced);
        while self.bytes > self.max_bytes || self.entries.len() > self.max_entries {
            self.bytes -= self.entries.pop_lru().map_or(0, |(_, (_, evicted))| evicted);
        }
    }
}
