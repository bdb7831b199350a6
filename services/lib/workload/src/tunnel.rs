//! One port-forward, as one value.
//!
//! kube's `Portforwarder` runs a task that a silent peer keeps for ever, and shows a cut as a clean
//! end. This reads the same WebSocket itself, so there is no task, and dropping it closes it.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use futures::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::{Client, Resource, core::Request};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        protocol::{Role, WebSocketConfig},
    },
};

/// Each message starts with its channel, and the first on each channel only repeats the port.
const DATA: u8 = 0;
const ERRORS: u8 = 1;
/// One TLS record, which is the most that a read can yield.
const BUFFER_BYTES: usize = 16 * 1024;
/// The kubelet sends at most 32 KiB at a time.
const MESSAGE_LIMIT: usize = 1 << 20;

/// A byte stream to a port of a Pod.
///
/// It opens even if nothing listens on the port; the first read then fails with the kubelet's
/// words. However it ends, reads fail with the cause. It has no half-close, so shutting it down
/// only flushes it.
pub struct Tunnel {
    socket: WebSocketStream<TokioIo<Upgraded>>,
    unread: Bytes,
    greeted: [bool; 2],
}

impl Tunnel {
    pub async fn open(
        client: &Client,
        namespace: &str,
        pod: &str,
        port: u16,
    ) -> kube::Result<Self> {
        let request = Request::new(Pod::url_path(&(), Some(namespace))).portforward(pod, &[port]);
        let upgraded = client.connect(request.map_err(kube::Error::BuildRequest)?).await?;
        // kube's own settings would take 128 KiB for each idle tunnel.
        let settings = WebSocketConfig::default()
            .read_buffer_size(BUFFER_BYTES)
            .write_buffer_size(BUFFER_BYTES)
            .max_message_size(Some(MESSAGE_LIMIT))
            .max_frame_size(Some(MESSAGE_LIMIT));
        let raw = upgraded.into_stream().into_inner();
        let socket = WebSocketStream::from_raw_socket(raw, Role::Client, Some(settings)).await;
        Ok(Self { socket, unread: Bytes::new(), greeted: [false; 2] })
    }

    fn receive(&mut self, mut message: Bytes) -> io::Result<()> {
        let Ok(channel @ (DATA | ERRORS)) = message.try_get_u8() else { return Ok(()) };
        if !std::mem::replace(&mut self.greeted[usize::from(channel)], true) {
            return Ok(());
        }
        if channel == ERRORS && !message.is_empty() {
            return Err(io::Error::other(format!("{:.1024}", String::from_utf8_lossy(&message))));
        }
        self.unread = message;
        Ok(())
    }
}

fn cut(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("the port-forward was cut: {cause}"))
}

impl AsyncRead for Tunnel {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.socket.poll_next_unpin(cx)).transpose().map_err(cut)? {
                Some(Message::Binary(message)) => self.receive(message)?,
                Some(Message::Close(_)) | None => {
                    return Poll::Ready(Err(io::Error::other("the Pod closed the connection")));
                }
                Some(_) => {}
            }
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.socket.poll_ready_unpin(cx)).map_err(cut)?;
        self.socket.start_send_unpin(Message::binary([&[DATA], bytes].concat())).map_err(cut)?;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_flush_unpin(cx).map_err(cut)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
