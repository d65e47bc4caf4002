//! Frames: a tag byte, a big-endian 32-bit length, and that many bytes.
//!
//! Tag 0 is a JSON message. Tags 1 and 2 are raw data. The length is checked before anything is allocated.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The largest message. A command line has to fit in one.
pub const MAX_MESSAGE: usize = 1 << 20;

/// The largest data frame.
pub const MAX_DATA: usize = 64 << 10;

const MESSAGE_TAG: u8 = 0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Stream {
    /// Standard output, standard input, or a file's content.
    Main = 1,
    Stderr = 2,
}

#[derive(Debug, PartialEq)]
pub enum Frame<M> {
    Message(M),
    Data(Stream, Vec<u8>),
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a frame with the unknown tag {0}")]
    UnknownTag(u8),
    #[error("a frame of {0} bytes, which is over the limit")]
    TooLong(usize),
    // The parser's own words would quote the peer's, at any length.
    #[error("a message that is not part of the protocol")]
    Malformed,
}

pub async fn read<M: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> Result<Frame<M>, Error> {
    read_within(from, MAX_MESSAGE).await
}

/// For a peer whose messages are never longer than `limit`.
pub async fn read_within<M: DeserializeOwned>(
    from: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> Result<Frame<M>, Error> {
    let mut header = [0; 5];
    from.read_exact(&mut header).await?;
    let [tag, length @ ..] = header;
    let stream = match tag {
        MESSAGE_TAG => None,
        1 => Some(Stream::Main),
        2 => Some(Stream::Stderr),
        _ => return Err(Error::UnknownTag(tag)),
    };
    let length = u32::from_be_bytes(length) as usize;
    if length > stream.map_or(limit, |_| MAX_DATA) {
        return Err(Error::TooLong(length));
    }
    let mut body = vec![0; length];
    from.read_exact(&mut body).await?;
    match stream {
        Some(stream) => Ok(Frame::Data(stream, body)),
        None => serde_json::from_slice(&body).map(Frame::Message).map_err(|_| Error::Malformed),
    }
}

pub async fn write_message(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> Result<(), Error> {
    let body = serde_json::to_vec(message).map_err(|_| Error::Malformed)?;
    if body.len() > MAX_MESSAGE {
        return Err(Error::TooLong(body.len()));
    }
    write(to, MESSAGE_TAG, &body).await
}

/// Writes as many frames as `data` needs: none, if it is empty.
pub async fn write_data(to: &mut (impl AsyncWrite + Unpin), stream: Stream, data: &[u8]) -> Result<(), Error> {
    for piece in data.chunks(MAX_DATA) {
        write(to, stream as u8, piece).await?;
    }
    Ok(())
}

/// Writes the empty data frame that tells a finished upload from a dropped one.
pub async fn write_end(to: &mut (impl AsyncWrite + Unpin)) -> Result<(), Error> {
    write(to, Stream::Main as u8, &[]).await
}

async fn write(to: &mut (impl AsyncWrite + Unpin), tag: u8, body: &[u8]) -> Result<(), Error> {
    // One write, because each is a packet and an interrupt on vsock.
    let frame = [&[tag][..], &(body.len() as u32).to_be_bytes(), body].concat();
    Ok(to.write_all(&frame).await?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Reply;

    async fn parse(mut bytes: &[u8]) -> Result<Frame<Reply>, Error> {
        read(&mut bytes).await
    }

    #[tokio::test]
    async fn long_data_is_split_into_frames_that_the_reader_accepts() {
        let mut wire = Vec::new();
        write_data(&mut wire, Stream::Stderr, &[7; MAX_DATA + 1]).await.unwrap();
        let mut rest = &wire[..];
        assert_eq!(read::<Reply>(&mut rest).await.unwrap(), Frame::Data(Stream::Stderr, vec![7; MAX_DATA]));
        assert_eq!(read::<Reply>(&mut rest).await.unwrap(), Frame::Data(Stream::Stderr, vec![7]));
        assert!(rest.is_empty());
    }

    #[tokio::test]
    async fn a_bad_header_is_refused_before_its_body_is_read() {
        assert!(matches!(parse(b"\0\xff\xff\xff\xff").await, Err(Error::TooLong(_))));
        assert!(matches!(parse(b"\x01\0\x01\0\x01").await, Err(Error::TooLong(65537))));
        assert!(matches!(parse(b"HTTP/1.1").await, Err(Error::UnknownTag(b'H'))));
    }

    #[tokio::test]
    async fn json_that_is_no_reply_is_malformed() {
        assert!(matches!(parse(b"\0\0\0\0\x02{}").await, Err(Error::Malformed)));
    }
}
