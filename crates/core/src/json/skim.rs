//! Splits the reply to a list call into its items without parsing them. This costs half as much as validating it.
//!
//! It works on masks that have one bit for each byte of a chunk.

use super::masks::{CHUNK, places_of};

/// The objects that are nested one level of braces inside an object. Returns `None` if braces or quotes are unbalanced.
pub fn inner_objects(bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let (chunks, rest) = bytes.as_chunks::<CHUNK>();
    let mut last = [b' '; CHUNK];
    last.get_mut(..rest.len())?.copy_from_slice(rest);
    let (mut objects, mut depth, mut start) = (Vec::new(), 0_u32, 0);
    let (mut quoted, mut escaped, mut offset) = (0, 0, 0);
    for chunks in [chunks, &[last]] {
        for chunk in chunks {
            escaped = escaped_bytes(places_of(b'\\', chunk), escaped >> CHUNK);
            quoted = between_quotes((places_of(b'"', chunk) & !escaped) ^ (quoted >> 31));
            let (opening, closing) = (places_of(b'{', chunk) & !quoted, places_of(b'}', chunk) & !quoted);
            if depth >= 2 + closing.count_ones() {
                // No item can begin or end here.
                depth = depth + opening.count_ones() - closing.count_ones();
            } else {
                for bit in set_bits(opening | closing) {
                    let (at, opens) = (offset + bit.trailing_zeros() as usize, bit & opening != 0);
                    depth = if opens { depth + 1 } else { depth.checked_sub(1)? };
                    match (depth, opens) {
                        (2, true) => start = at,
                        (1, false) => objects.push(bytes.get(start..=at)?),
                        _ => {}
                    }
                }
            }
            offset += CHUNK;
        }
    }
    (depth == 0 && quoted >> 31 == 0 && bytes.trim_ascii_start().starts_with(b"{")).then_some(objects)
}

/// A mask of the escaped bytes: each byte after a backslash that is not itself escaped. `first` is 1 if the chunk's
/// first byte is escaped.
#[inline(always)]
fn escaped_bytes(backslashes: u32, first: u32) -> u32 {
    set_bits(backslashes).fold(first, |escaped, bit| escaped | (bit & !escaped) << 1)
}

/// Each bit becomes the parity of the quotes up to it. So the top bit says whether the chunk ends inside a string.
#[inline(always)]
fn between_quotes(mut quotes: u32) -> u32 {
    quotes ^= quotes << 1;
    quotes ^= quotes << 2;
    quotes ^= quotes << 4;
    quotes ^= quotes << 8;
    quotes ^ (quotes << 16)
}

#[inline(always)]
fn set_bits(mut mask: u32) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let lowest = mask & mask.wrapping_neg();
        mask ^= lowest;
        (lowest != 0).then_some(lowest)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn braces_and_quotes_in_strings_do_not_count_wherever_a_chunk_ends() {
        for padding in 0..2 * CHUNK {
            let items =
                [json!({"a": "x".repeat(padding) + "\\\"}{\\\\\\", "b\"": {"c": [{}]}}), json!({}), json!({"}": "\\"})];
            let text = json!({"items": items}).to_string();
            let found: Vec<_> = inner_objects(text.as_bytes())
                .unwrap()
                .into_iter()
                .map(|it| serde_json::from_slice::<serde_json::Value>(it).unwrap())
                .collect();
            assert_eq!(found, items);
        }
        for broken in ["", "[]", "{", "{}}", "{\"}"] {
            assert_eq!(inner_objects(broken.as_bytes()), None, "{broken}");
        }
    }
}
