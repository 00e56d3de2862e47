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

/// The offset of the first quote, backslash or control character, or the end of `bytes`.
#[inline(always)]
pub(super) fn next_special(bytes: &[u8], at: usize) -> usize {
    #[cfg(target_feature = "simd128")]
    let at = {
        let mut at = at;
        while let Some(chunk) = bytes.get(at..at.wrapping_add(16)).and_then(<[u8]>::first_chunk) {
            match special_bytes(chunk) {
                0 => at += 16,
                found => return at + found.trailing_zeros() as usize,
            }
        }
        at
    };
    next_special_bytewise(bytes, at)
}

#[cfg_attr(target_feature = "simd128", cold)]
fn next_special_bytewise(bytes: &[u8], at: usize) -> usize {
    let rest = bytes.get(at..).unwrap_or_default();
    at + rest.iter().take_while(|&&byte| byte >= b' ' && byte != b'"' && byte != b'\\').count()
}

/// One bit for each byte that `next_special` looks for.
#[cfg(target_feature = "simd128")]
#[inline(always)]
fn special_bytes(chunk: &[u8; 16]) -> u32 {
    use std::arch::wasm32::{u8x16, u8x16_bitmask, u8x16_eq, u8x16_lt, u8x16_splat, v128_or};

    // This compiles to one load, and needs no `unsafe`.
    let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p] = *chunk;
    let bytes = u8x16(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p);
    // Flipping bit 1 moves the quote next to the control characters, so that one comparison finds both.
    let quotes_and_controls = u8x16_lt(std::arch::wasm32::v128_xor(bytes, u8x16_splat(2)), u8x16_splat(0x21));
    u32::from(u8x16_bitmask(v128_or(quotes_and_controls, u8x16_eq(bytes, u8x16_splat(b'\\')))))
}
