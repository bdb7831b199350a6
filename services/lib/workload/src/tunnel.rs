//! One port-forward, as one value.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::Portforwarder};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};

type Complaint = Pin<Box<dyn Future<Output = Option<String>> + Send>>;

/// A byte stream to a port of a Pod. Dropping it closes the WebSocket and ends its task.
///
/// It opens even if nothing listens on the port; the first read then fails with the kubelet's
/// words.
pub struct Tunnel {
    stream: DuplexStream,
    complaint: Option<Complaint>,
    forwarder: Portforwarder,
}

impl Tunnel {
    pub async fn open(pods: &Api<Pod>, pod: &str, port: u16) -> Result<Self, kube::Error> {
        let mut forwarder = pods.portforward(pod, &[port]).await?;
        let stream = forwarder.take_stream(port).expect("the port was asked for");
        let complaint = forwarder.take_error(port).map(|text| Box::pin(text) as Complaint);
        Ok(Self { stream, complaint, forwarder })
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        // Dropping a Portforwarder only detaches its task, which a silent peer keeps for ever.
        self.forwarder.abort();
    }
}

impl AsyncRead for Tunnel {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // The stream itself would go on blocking after the kubelet has reported an error.
        if let Some(complaint) = &mut self.complaint
            && let Poll::Ready(text) = complaint.as_mut().poll(cx)
        {
            self.complaint = None;
            if let Some(text) = text {
                return Poll::Ready(Err(io::Error::other(text)));
            }
        }
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
