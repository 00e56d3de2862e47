//! The JSON of objects, compressed in blocks. Admission may read any field, but asks for few objects, and neighbours in
//! a list are so alike that they shrink to a tenth.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// A larger block compresses better, and takes longer to open.
const BLOCK_BYTES: usize = 32 << 10;

type Block = Arc<OnceLock<Box<[u8]>>>;

pub(crate) struct Document {
    block: Block,
    span: Range<u32>,
}

thread_local! {
    /// Objects are mostly read in their order.
    static LAST_OPENED: RefCell<(Block, String)> = RefCell::default();
}

impl Document {
    pub fn text(&self) -> String {
        LAST_OPENED.with_borrow_mut(|(block, text)| {
            if !Arc::ptr_eq(block, &self.block) {
                let bytes = self.block.get().and_then(|it| lz4_flex::block::decompress_size_prepended(it).ok());
                *text = bytes.and_then(|it| String::from_utf8(it).ok()).expect("the writer has closed the block");
                *block = self.block.clone();
            }
            text[self.span.start as usize..self.span.end as usize].to_owned()
        })
    }
}

/// A document can be read once its writer is dropped.
#[derive(Default)]
pub(crate) struct DocumentWriter {
    block: Block,
    text: String,
}

impl DocumentWriter {
    pub fn add(&mut self, json: &str) -> Document {
        if self.text.len() > BLOCK_BYTES {
            *self = Self::default();
        }
        let start = self.text.len() as u32;
        self.text.push_str(json);
        Document { block: self.block.clone(), span: start..self.text.len() as u32 }
    }
}

impl Drop for DocumentWriter {
    fn drop(&mut self) {
        self.block.get_or_init(|| lz4_flex::block::compress_prepend_size(self.text.as_bytes()).as_slice().into());
    }
}
