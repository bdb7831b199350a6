//! A TCP connection that suffers its network's faults.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Sleep, sleep},
};

use crate::network::Site;

/// How often a black hole is checked for having ended.
const RECHECK: Duration = Duration::from_millis(200);

type Timer = Option<Pin<Box<Sleep>>>;

pub struct Link {
    stream: TcpStream,
    pub site: Arc<Site>,
    in_transit: Timer,
    /// What is waiting to be read has been delayed enough.
    arrived: bool,
    /// For reading, and for writing.
    blocked: [Timer; 2],
}

impl Link {
    pub fn new(stream: TcpStream, site: Arc<Site>) -> Self {
        Self { stream, site, in_transit: None, arrived: false, blocked: [None, None] }
    }

    fn poll_passable(&mut self, direction: usize, cx: &mut Context<'_>) -> Poll<()> {
        while self.site.faults.lock().black_hole {
            ready!(poll_timer(&mut self.blocked[direction], RECHECK, cx));
        }
        Poll::Ready(())
    }
}

fn poll_timer(timer: &mut Timer, duration: Duration, cx: &mut Context<'_>) -> Poll<()> {
    ready!(timer.get_or_insert_with(|| Box::pin(sleep(duration))).as_mut().poll(cx));
    *timer = None;
    Poll::Ready(())
}

impl AsyncRead for Link {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_passable(0, cx));
        let latency = self.site.faults.lock().latency;
        if !latency.is_zero() && !self.arrived {
            ready!(self.stream.poll_peek(cx, &mut ReadBuf::new(&mut [0])))?;
            ready!(poll_timer(&mut self.in_transit, latency, cx));
        }
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        self.arrived = read.is_ready() && buffer.remaining() == 0;
        read
    }
}

impl AsyncWrite for Link {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_passable(1, cx));
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
