//! A vsock connection that notices when it has been reset.
//!
//! When a machine wakes, the kernel resets the connections that it had, and marks each as in error but not as readable.
//! A plain read would wait for ever.

use std::io;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio_vsock::VsockStream;

pub struct Vsock {
    stream: VsockStream,
    /// Resolves when the connection is reset. It is `None` from then on.
    reset: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
}

impl Vsock {
    pub fn new(stream: VsockStream) -> io::Result<Self> {
        let copy = stream.as_fd().try_clone_to_owned()?;
        // SAFETY: it is given a descriptor of its own, which stays open for as long as it does.
        let errors = unsafe { AsyncFd::register_with_interest(copy, Interest::ERROR) }?;
        Ok(Self { stream, reset: Some(Box::pin(async move { drop(errors.ready(Interest::ERROR).await) })) })
    }
}

impl AsyncRead for Vsock {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(context, buffer);
        if read.is_ready() || self.reset.as_mut().is_some_and(|reset| reset.as_mut().poll(context).is_pending()) {
            return read;
        }
        self.reset = None;
        Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()))
    }
}

impl AsyncWrite for Vsock {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
