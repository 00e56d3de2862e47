//! Text as editors and PowerShell save it.

use crate::Problem;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Encoding {
    Utf8,
    Utf8WithMark,
    Utf16 { big_endian: bool },
}

const MARK: &str = "\u{feff}";

/// The text without its byte-order mark.
pub fn decode(mut bytes: Vec<u8>) -> Result<String, Problem> {
    let encoding = match bytes.as_slice() {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, _, 0, ..] => Encoding::Utf16 { big_endian: false },
        [0xfe, 0xff, ..] | [0, 1..=0x7f, 0, _, ..] => Encoding::Utf16 { big_endian: true },
        [0xef, 0xbb, 0xbf, ..] => Encoding::Utf8WithMark,
        _ => Encoding::Utf8,
    };
    let problem = |read: &[u8]| Problem {
        line: 1 + read.iter().filter(|&&byte| byte == b'\n').count(),
        message: "this is not UTF-8 or UTF-16 text: save the file as UTF-8".into(),
    };
    let Encoding::Utf16 { big_endian } = encoding else {
        bytes.drain(..if encoding == Encoding::Utf8WithMark { MARK.len() } else { 0 });
        return String::from_utf8(bytes)
            .map_err(|error| problem(&error.as_bytes()[..error.utf8_error().valid_up_to()]));
    };
    let (pairs, odd) = bytes.as_chunks();
    let units = pairs.iter().map(|&pair| if big_endian { u16::from_be_bytes(pair) } else { u16::from_le_bytes(pair) });
    let mut text = String::with_capacity(pairs.len());
    for character in char::decode_utf16(units.skip_while(|&unit| unit == 0xfeff)) {
        text.push(character.map_err(|_| problem(text.as_bytes()))?);
    }
    if odd.is_empty() { Ok(text) } else { Err(problem(text.as_bytes())) }
}
