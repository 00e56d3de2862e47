//! Finding the end of a string, which is where most of a request's bytes are.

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
    let length = plain_bytes(inside.first_chunk()?);
    (u16::from_ne_bytes(*inside.get(length..)?.first_chunk()?) == u16::from_ne_bytes(*b"\":")).then_some(length)
}

/// The offset of the first quote, backslash or control character, or the end of `bytes`.
#[inline(always)]
pub(super) fn next_special(bytes: &[u8], mut at: usize) -> usize {
    while let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let plain = plain_bytes(chunk);
        at += plain;
        if plain < CHUNK {
            return at;
        }
    }
    at + plain_bytes_one_by_one(bytes.get(at..).unwrap_or_default())
}

const CHUNK: usize = 16;

/// How many bytes come before the first quote, backslash or control character.
#[cfg(target_feature = "simd128")]
#[inline(always)]
fn plain_bytes(chunk: &[u8; CHUNK]) -> usize {
    use std::arch::wasm32::{u8x16_bitmask, u8x16_eq, u8x16_lt, u8x16_splat, v128, v128_or, v128_xor};

    let chunk: v128 = bytemuck::must_cast(*chunk);
    // Flipping bit 1 moves the quote next to the control characters, so that one comparison finds both.
    let quotes_and_controls = u8x16_lt(v128_xor(chunk, u8x16_splat(2)), u8x16_splat(0x21));
    u8x16_bitmask(v128_or(quotes_and_controls, u8x16_eq(chunk, u8x16_splat(b'\\')))).trailing_zeros() as usize
}

#[cfg(not(target_feature = "simd128"))]
fn plain_bytes(chunk: &[u8; CHUNK]) -> usize {
    plain_bytes_one_by_one(chunk)
}

#[cold]
fn plain_bytes_one_by_one(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|&&byte| byte >= b' ' && byte != b'"' && byte != b'\\').count()
}
