//! A two-way stream of bytes over a connection that can't be half closed, as vsock through Firecracker can't.
//!
//! Bytes go in pieces, each after its big-endian 32-bit length. An empty piece ends one direction. A connection that
//! ends without one has been cut, and reads as an error.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::frame::MAX_DATA;

pub struct Line<S> {
    connection: S,
    reading: Reading,
    /// The piece that is being written, and how much of it has gone.
    outgoing: (Vec<u8>, usize),
    has_ended: bool,
    traffic: Traffic,
}

enum Reading {
    Length([u8; 4], usize),
    Piece { left: usize },
    Ended,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Traffic {
    pub read: u64,
    pub written: u64,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Line<S> {
    pub fn new(connection: S) -> Self {
        let (outgoing, has_ended, traffic) = Default::default();
        Self { connection, reading: Reading::Length([0; 4], 0), outgoing, has_ended, traffic }
    }

    pub fn traffic(&self) -> Traffic {
        self.traffic
    }

    /// The connection, if this end has said all that it had to say. Dropping it then could lose the last of that.
    pub fn into_finished(self) -> Option<S> {
        self.has_ended.then_some(self.connection)
    }

    fn queue(&mut self, piece: &[u8]) {
        let (bytes, gone) = &mut self.outgoing;
        bytes.clear();
        bytes.extend((piece.len() as u32).to_be_bytes());
        bytes.extend(piece);
        *gone = 0;
    }

    fn poll_drain(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        let (bytes, gone) = &mut self.outgoing;
        while *gone < bytes.len() {
            match ready!(Pin::new(&mut self.connection).poll_write(context, &bytes[*gone..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                length => *gone += length,
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Line<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let mut read = |into: &mut [u8]| {
            let mut into = ReadBuf::new(into);
            ready!(Pin::new(&mut this.connection).poll_read(context, &mut into))?;
            Poll::Ready(match into.filled().len() {
                0 => Err(io::Error::from(io::ErrorKind::ConnectionReset)),
                length => Ok(length),
            })
        };
        while buffer.remaining() > 0 {
            match &mut this.reading {
                Reading::Length(length, 4) => {
                    this.reading = match u32::from_be_bytes(*length) as usize {
                        0 => Reading::Ended,
                        left => Reading::Piece { left },
                    };
                }
                Reading::Length(length, filled) => *filled += ready!(read(&mut length[*filled..]))?,
                Reading::Piece { left: 0 } => this.reading = Reading::Length([0; 4], 0),
                Reading::Piece { left } => {
                    let length = ready!(read(buffer.initialize_unfilled_to(buffer.remaining().min(*left))))?;
                    buffer.advance(length);
                    *left -= length;
                    this.traffic.read += length as u64;
                    break;
                }
                Reading::Ended => break,
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Line<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.poll_drain(context))?;
        if self.has_ended {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let piece = &bytes[..bytes.len().min(MAX_DATA)];
        if !piece.is_empty() {
            self.queue(piece);
            self.traffic.written += piece.len() as u64;
            // What does not go now goes with the next write or flush.
            let _ = self.poll_drain(context)?;
        }
        Poll::Ready(Ok(piece.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.poll_drain(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        if !self.has_ended {
            ready!(self.poll_drain(context))?;
            self.queue(&[]);
            self.has_ended = true;
        }
        self.poll_drain(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn one_direction_ends_while_the_other_goes_on_and_a_cut_is_no_end() {
        // So narrow that even a length is split.
        let (near, far) = tokio::io::duplex(3);
        let (mut near, mut far) = (Line::new(near), Line::new(far));
        let question: Vec<u8> = (0..MAX_DATA + 5).map(|n| n as u8).collect();
        let (mut heard, mut answer) = (Vec::new(), Vec::new());
        let ask = async {
            near.write_all(&question).await.and(near.shutdown().await).unwrap();
            near.read_to_end(&mut answer).await
        };
        let reply = async {
            far.read_to_end(&mut heard).await.unwrap();
            far.write_all(b"half an ans").await.and(far.flush().await).unwrap();
            drop(far);
        };
        assert_eq!(tokio::join!(ask, reply).0.unwrap_err().kind(), io::ErrorKind::ConnectionReset);
        assert!(heard == question && answer == b"half an ans");
        assert_eq!(near.traffic(), Traffic { read: 11, written: question.len() as u64 });
    }
}
