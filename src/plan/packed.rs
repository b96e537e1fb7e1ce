//! Compressed JSON. A fleet's objects of one kind are nearly the same, so each is kept as its difference from the first.

use std::collections::BTreeMap;
use std::sync::Arc;

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};
use parking_lot::Mutex;

/// LZ4 looks no further back than 64 KiB, and each use of a sample costs its length.
const LONGEST_SAMPLE: usize = 32 << 10;

static SAMPLES: Mutex<BTreeMap<String, Arc<[u8]>>> = Mutex::new(BTreeMap::new());

pub struct Packed {
    sample: Arc<[u8]>,
    compressed: Box<[u8]>,
}

impl Packed {
    pub fn new(kind: &str, json: &[u8]) -> Self {
        // A sample outlives its object, which a password should not.
        let first =
            || if kind == "Secret" { Arc::default() } else { json.get(..LONGEST_SAMPLE).unwrap_or(json).into() };
        let sample = SAMPLES.lock().entry(kind.to_owned()).or_insert_with(first).clone();
        Self { compressed: compress_prepend_size_with_dict(json, &sample).as_slice().into(), sample }
    }

    pub fn bytes(&self) -> Vec<u8> {
        decompress_size_prepended_with_dict(&self.compressed, &self.sample).unwrap_or_default()
    }
}
