//! Finding the end of a string, which is where most of a request's bytes are, a chunk at a time.

/// From just past an opening quote: the offset past the closing one, and whether there was an escape.
#[inline(always)]
pub(super) fn end(bytes: &[u8], at: usize) -> Option<(usize, bool)> {
    let at = next_special(bytes, at);
    if *bytes.get(at)? == b'"' { Some((at + 1, false)) } else { Some((escaped_end(bytes, at)?, true)) }
}

#[inline(never)]
fn escaped_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += match bytes.get(at..)? {
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(|digit| digit.is_ascii_hexdigit()) => 6,
            _ => return None,
        };
        at = next_special(bytes, at);
    }
}

/// The length of a short key without escapes at `at`, if it is written exactly as `"key":`. Most are.
#[inline(always)]
pub(super) fn short_key_length(bytes: &[u8], at: usize) -> Option<usize> {
    let window: &[u8; CHUNK + 3] = bytes.get(at..)?.first_chunk()?;
    let [b'"', inside @ ..] = window else { return None };
    let length = (special_bytes(inside.first_chunk()?) | 1 << CHUNK).trailing_zeros() as usize;
    (u16::from_ne_bytes(*inside.get(length..)?.first_chunk()?) == u16::from_ne_bytes(*b"\":")).then_some(length)
}

/// The offset of the first quote, backslash or control character, or the end of `bytes`.
#[inline(always)]
pub(super) fn next_special(bytes: &[u8], mut at: usize) -> usize {
    while let Some(([first, second], [])) = bytes.get(at..at.wrapping_add(2 * CHUNK)).map(<[u8]>::as_chunks) {
        let plain = (special_bytes(first) | special_bytes(second) << CHUNK).trailing_zeros() as usize;
        at += plain;
        if plain < 2 * CHUNK {
            return at;
        }
    }
    at + plain_bytes_one_by_one(bytes.get(at..).unwrap_or_default())
}

pub(super) const CHUNK: usize = 16;

/// A mask with one bit for each byte of the chunk, which is set where that is `wanted`.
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

/// A mask of the quotes, backslashes and control characters.
#[cfg(target_feature = "simd128")]
#[inline(always)]
fn special_bytes(chunk: &[u8; CHUNK]) -> u32 {
    use std::arch::wasm32::{u8x16_bitmask, u8x16_eq, u8x16_lt, u8x16_splat, v128, v128_or, v128_xor};

    let chunk: v128 = bytemuck::must_cast(*chunk);
    // Flipping bit 1 moves the quote next to the control characters, so that one comparison finds both.
    let quotes_and_controls = u8x16_lt(v128_xor(chunk, u8x16_splat(2)), u8x16_splat(0x21));
    u8x16_bitmask(v128_or(quotes_and_controls, u8x16_eq(chunk, u8x16_splat(b'\\')))).into()
}

#[cfg(not(target_feature = "simd128"))]
fn special_bytes(chunk: &[u8; CHUNK]) -> u32 {
    chunk.iter().rfold(0, |mask, &byte| mask << 1 | u32::from(byte < b' ' || byte == b'"' || byte == b'\\'))
}

#[cold]
fn plain_bytes_one_by_one(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|&&byte| byte >= b' ' && byte != b'"' && byte != b'\\').count()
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
