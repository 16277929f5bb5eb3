//! A TCP stream on which HTTP/2 sends many small frames in one write.

use std::{
    io, mem,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf},
    net::TcpStream,
    task::yield_now,
};
use tonic::transport::server::Connected;

const BUFFER_BYTES: usize = 16 * 1024;

/// Lets the other tasks that are ready add their frames before it flushes. The runtime runs a connection as soon as
/// one call has something to send, so each call would otherwise pay for a write of its own.
pub(crate) struct Gathering {
    stream: BufWriter<TcpStream>,
    has_yielded: bool,
}

impl Gathering {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream: BufWriter::with_capacity(BUFFER_BYTES, stream), has_yielded: false }
    }
}

impl Connected for Gathering {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Gathering {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Gathering {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.stream.buffer().is_empty() && !mem::replace(&mut self.has_yielded, true) {
            ready!(pin!(yield_now()).poll(context));
        }
        let flushed = ready!(Pin::new(&mut self.stream).poll_flush(context));
        self.has_yielded = false;
        Poll::Ready(flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
