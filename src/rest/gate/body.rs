//! A request's body as it arrives: whole after a stated length, or in chunks.

use super::MAX_BODY_BYTES;
use crate::rest::reply::Reply;

/// For a chunk's size line, and for the trailer.
const MAX_FRAMING_BYTES: usize = 1 << 10;

#[derive(Clone, Copy)]
pub(super) enum Body {
    Sized(usize),
    /// The input begins with this many bytes of the body, their framing taken out.
    Chunked(usize),
}

pub(super) fn within_limit(bytes: u64) -> Result<usize, Reply> {
    let too_large = || Reply::error(413, format!("a body may have {MAX_BODY_BYTES} bytes"));
    usize::try_from(bytes).ok().filter(|&bytes| bytes <= MAX_BODY_BYTES).ok_or_else(too_large)
}

impl Body {
    /// How much input is worth holding.
    pub fn limit(self) -> usize {
        match self {
            Self::Sized(length) => length,
            Self::Chunked(_) => MAX_BODY_BYTES + 2 * MAX_FRAMING_BYTES,
        }
    }

    /// The body's length, once `input` begins with all of it.
    pub fn whole(&mut self, input: &mut Vec<u8>) -> Result<Option<usize>, Reply> {
        let length = match self {
            Self::Sized(length) => return Ok((input.len() >= *length).then_some(*length)),
            Self::Chunked(length) => length,
        };
        let (mut read, mut ended) = (*length, false);
        while !ended && let Some((data, end)) = chunk(&input[read..], *length)? {
            input.copy_within(read + data.start..read + data.end, *length);
            (*length, read, ended) = (*length + data.len(), read + end, data.is_empty());
        }
        input.drain(*length..read);
        Ok(ended.then_some(*length))
    }
}

/// Where the data of the first chunk lies and where the chunk ends, once it is whole.
fn chunk(bytes: &[u8], before: usize) -> Result<Option<(std::ops::Range<usize>, usize)>, Reply> {
    use httparse::Status::{Complete, Partial};

    let malformed = || Reply::error(400, "the body's chunks are malformed");
    let framing = &bytes[..bytes.len().min(MAX_FRAMING_BYTES)];
    let partial = || if framing.len() < MAX_FRAMING_BYTES { Ok(None) } else { Err(malformed()) };
    let Complete((start, size)) = httparse::parse_chunk_size(framing).map_err(|_| malformed())?
    else {
        return partial();
    };
    // httparse also takes a line with no size, and a bare LF, where a proxy might see a line end.
    let is_line = |line: &[u8]| {
        line.strip_suffix(b"\r\n")
            .is_some_and(|text| text.iter().all(|&byte| byte == b'\t' || !byte.is_ascii_control()))
    };
    let size_line = &framing[..start];
    if !size_line[0].is_ascii_hexdigit() || !is_line(size_line) {
        return Err(malformed());
    }
    if size == 0 {
        let lines = |end| framing[start..end].split_inclusive(|&byte| byte == b'\n');
        return match httparse::parse_headers(&framing[start..], &mut [httparse::EMPTY_HEADER; 8]) {
            Ok(Complete((trailer, _))) if lines(start + trailer).all(is_line) => {
                Ok(Some((start..start, start + trailer)))
            }
            Ok(Partial) => partial(),
            _ => Err(malformed()),
        };
    }
    let end = start + within_limit(size.saturating_add(before as u64))? - before;
    match bytes.get(end..end + 2) {
        Some(b"\r\n") => Ok(Some((start..end, end + 2))),
        Some(_) => Err(malformed()),
        None => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_give_the_same_body_wherever_the_reads_end() {
        let sent = b"3\r\nabc\r\nA;note=1\r\n0123456789\r\n0\r\nDigest: x\r\n\r\nGET";
        for read_bytes in 1..sent.len() {
            let (mut body, mut input, mut reads) =
                (Body::Chunked(0), vec![], sent.chunks(read_bytes));
            let length = reads.find_map(|read| {
                input.extend(read);
                body.whole(&mut input).ok().unwrap()
            });
            input.extend(reads.flatten());
            assert_eq!((length, &input[..]), (Some(13), &b"abc0123456789GET"[..]));
        }
    }
}
