//! A TCP stream on which HTTP/2 sends many small frames in one write.

use std::{
    io,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    task::yield_now,
};
use tonic::transport::server::Connected;

const BUFFER_BYTES: usize = 16 * 1024;

/// Lets the other tasks that are ready add their frames before it flushes. The runtime runs a connection as soon as
/// one call has something to send, so each call would otherwise pay for a write of its own.
pub(crate) struct Gathering {
    stream: TcpStream,
    unsent: Vec<u8>,
    stage: Stage,
}

/// `h2` flushes after every large frame. So a connection yields once, and then sends all that it has.
#[derive(PartialEq)]
enum Stage {
    Gathering,
    Yielded,
    /// Until it reads again, which it does first whenever it is run.
    Sending,
}

impl Gathering {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream, unsent: Vec::new(), stage: Stage::Gathering }
    }

    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                sent => drop(self.unsent.drain(..sent)),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for Gathering {
    fn drop(&mut self) {
        // A TLS alert is written and never flushed. It tells the client why it was refused.
        if !self.unsent.is_empty() {
            let _ = self.stream.try_write(&self.unsent);
        }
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
        if self.stage == Stage::Sending {
            self.stage = Stage::Gathering;
        }
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Gathering {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.unsent.len() >= BUFFER_BYTES {
            ready!(self.poll_send(context))?;
        }
        let taken = bytes.len().min(BUFFER_BYTES);
        self.unsent.extend_from_slice(&bytes[..taken]);
        Poll::Ready(Ok(taken))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.unsent.is_empty() {
            return Poll::Ready(Ok(()));
        }
        if self.stage == Stage::Gathering {
            self.stage = Stage::Yielded;
            ready!(pin!(yield_now()).poll(context));
        }
        self.stage = Stage::Sending;
        self.poll_send(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    #[tokio::test]
    async fn all_that_was_written_arrives_even_without_a_last_flush() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let mut server = Gathering::new(listener.accept().await.unwrap().0);
        // More than the kernel's buffers hold, so that some writes are partial.
        let bulk: Vec<u8> = (0..8_000_000_u32).map(|n| (n % 251) as u8).collect();
        let (mut received, mut rest) = (vec![0; bulk.len()], Vec::new());

        let sending = async {
            server.write_all(&bulk).await?;
            server.flush().await
        };
        tokio::try_join!(sending, client.read_exact(&mut received)).unwrap();
        server.stream.writable().await.unwrap();
        server.write_all(b"alert").await.unwrap();
        drop(server);
        client.read_to_end(&mut rest).await.unwrap();

        assert!(received == bulk);
        assert_eq!(rest, b"alert");
    }
}
