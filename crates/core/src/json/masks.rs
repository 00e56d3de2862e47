//! Classifies a chunk of text, with one bit for each byte. Each function is a few SIMD instructions.

use wide::u8x16;

pub(super) const CHUNK: usize = 16;

/// A mask of the bytes that are `wanted`.
#[inline(always)]
pub(super) fn places_of(wanted: u8, chunk: &[u8; CHUNK]) -> u32 {
    u8x16::from_array(*chunk).simd_eq(u8x16::splat(wanted)).to_bitmask()
}

/// Whether the byte ends a run of plain text in a string.
pub(super) fn is_special(byte: u8) -> bool {
    byte < b' ' || byte == b'"' || byte == b'\\'
}

/// A mask of the bytes for which `is_special` holds.
#[inline(always)]
pub(super) fn special_bytes(chunk: &[u8; CHUNK]) -> u32 {
    let chunk = u8x16::from_array(*chunk);
    // Flipping bit 1 moves the quote next to the control characters, so that one comparison finds both.
    let quotes_and_controls = (chunk ^ u8x16::splat(2)).simd_lt(u8x16::splat(0x21));
    (quotes_and_controls | chunk.simd_eq(u8x16::splat(b'\\'))).to_bitmask()
}

#[inline(always)]
pub(super) fn leading_digits(chunk: &[u8; CHUNK]) -> usize {
    let digits = (u8x16::from_array(*chunk) - u8x16::splat(b'0')).simd_lt(u8x16::splat(10));
    digits.to_bitmask().trailing_ones() as usize
}
