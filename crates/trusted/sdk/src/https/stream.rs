//! hyper on tokio's streams. hyper-util does this too, but turns on tokio's sockets, which
//! do not build for SGX.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::rt::{self, ReadBufCursor};
use tokio::io::{AsyncBufRead, AsyncWrite};

pub struct Stream<T>(pub T);

impl<T: AsyncBufRead + Unpin> rt::Read for Stream<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        mut into: ReadBufCursor,
    ) -> Poll<io::Result<()>> {
        let mut stream = Pin::new(&mut self.0);
        let bytes = ready!(stream.as_mut().poll_fill_buf(context))?;
        let bytes = bytes.get(..into.remaining()).unwrap_or(bytes);
        into.put_slice(bytes);
        let count = bytes.len();
        stream.consume(count);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> rt::Write for Stream<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
