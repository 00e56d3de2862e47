//! Classifies a chunk of text, with one bit for each byte. In the Wasm module each function is a few SIMD instructions.

pub(super) const CHUNK: usize = 16;

/// A mask of the bytes that are `wanted`.
#[cfg(target_feature = "simd128")]
#[inline(always)]
pub(super) fn places_of(wanted: u8, chunk: &[u8; CHUNK]) -> u32 {
    use std::arch::wasm32::{u8x16_bitmask, u8x16_eq, u8x16_splat};

    u8x16_bitmask(u8x16_eq(bytemuck::must_cast(*chunk), u8x16_splat(wanted))).into()
}

#[cfg(not(target_feature = "simd128"))]
pub(super) fn places_of(wanted: u8, chunk: &[u8; CHUNK]) -> u32 {
    chunk.iter().rfold(0, |mask, byte| mask << 1 | u32::from(*byte == wanted))
}

/// Whether the byte ends a run of plain text in a string.
pub(super) fn is_special(byte: u8) -> bool {
    byte < b' ' || byte == b'"' || byte == b'\\'
}

/// A mask of the bytes for which `is_special` holds.
#[cfg(target_feature = "simd128")]
#[inline(always)]
pub(super) fn special_bytes(chunk: &[u8; CHUNK]) -> u32 {
    use std::arch::wasm32::{u8x16_bitmask, u8x16_eq, u8x16_lt, u8x16_splat, v128, v128_or, v128_xor};

    let chunk: v128 = bytemuck::must_cast(*chunk);
    // Flipping bit 1 moves the quote next to the control characters, so that one comparison finds both.
    let quotes_and_controls = u8x16_lt(v128_xor(chunk, u8x16_splat(2)), u8x16_splat(0x21));
    u8x16_bitmask(v128_or(quotes_and_controls, u8x16_eq(chunk, u8x16_splat(b'\\')))).into()
}

#[cfg(not(target_feature = "simd128"))]
pub(super) fn special_bytes(chunk: &[u8; CHUNK]) -> u32 {
    chunk.iter().rfold(0, |mask, &byte| mask << 1 | u32::from(is_special(byte)))
}

#[cfg(target_feature = "simd128")]
#[inline(always)]
pub(super) fn leading_digits(chunk: &[u8; CHUNK]) -> usize {
    use std::arch::wasm32::{u8x16_bitmask, u8x16_gt, u8x16_splat, u8x16_sub};

    let others = u8x16_gt(u8x16_sub(bytemuck::must_cast(*chunk), u8x16_splat(b'0')), u8x16_splat(9));
    u8x16_bitmask(others).trailing_zeros() as usize
}

#[cfg(not(target_feature = "simd128"))]
pub(super) fn leading_digits(chunk: &[u8; CHUNK]) -> usize {
    chunk.iter().take_while(|byte| byte.is_ascii_digit()).count()
}
