//! A bare connection, for requests that stall or that no HTTP client would send.

use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    time::{Duration, interval, timeout},
};

use crate::harness::Server;

pub(super) struct Raw(TcpStream);

impl Raw {
    pub(super) async fn connect(server: &Server) -> Self {
        Self(TcpStream::connect(server.address()).await.unwrap())
    }

    /// Sends a request, and reads no more than the start of its reply. Returns the status too.
    pub(super) async fn slow_reader(server: &Server, request: &str) -> (u16, Self) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(4_096).unwrap();
        let mut raw = Self(socket.connect(server.address().parse().unwrap()).await.unwrap());
        raw.send(request).await;
        let mut start = [0; 12];
        raw.0.read_exact(&mut start).await.unwrap();
        (str::from_utf8(&start[9..]).unwrap().parse().unwrap(), raw)
    }

    /// Sends a write's headers, and waits until the server asks for its body.
    pub(super) async fn begin_write(server: &Server, length: usize) -> Self {
        let mut raw = Self::connect(server).await;
        raw.send(&format!(
            "POST /osquery/write HTTP/1.1\r\nconnection: close\r\nexpect: 100-continue\r\n\
            content-length: {length}\r\n\r\n"
        ))
        .await;
        let mut go_on = [0; 25];
        raw.0.read_exact(&mut go_on).await.unwrap();
        assert_eq!(&go_on, b"HTTP/1.1 100 Continue\r\n\r\n");
        raw
    }

    pub(super) async fn send(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
    }

    /// Sends as much as the server takes before it closes the connection.
    pub(super) async fn offer(&mut self, text: &str) {
        _ = self.0.write_all(text.as_bytes()).await;
    }

    /// Sends at 1 Mbit/s for at most `patience`. If it `listens`, it stops at a reply; osqueryd
    /// does not look for one until it has sent everything. Says whether it had a reply.
    pub(super) async fn send_slowly(
        mut self,
        text: &str,
        listens: bool,
        patience: Duration,
    ) -> bool {
        let (mut reader, mut writer) = self.0.split();
        let send = async {
            let mut ticks = interval(Duration::from_millis(100));
            for piece in text.as_bytes().chunks(12_500) {
                ticks.tick().await;
                writer.write_all(piece).await?;
            }
            std::io::Result::Ok(())
        };
        tokio::select! {
            _ = timeout(patience, send) => false,
            read = reader.read_u8(), if listens => read.is_ok(),
        }
    }

    /// Reads at 250 kbit/s for `patience`.
    pub(super) async fn read_slowly(mut self, patience: Duration) {
        let mut ticks = interval(Duration::from_millis(100));
        let read = async {
            while self.0.read_exact(&mut [0; 3_125]).await.is_ok() {
                ticks.tick().await;
            }
        };
        timeout(patience, read).await.expect_err("a reply too long to read in time");
    }

    /// All that the server sends until it closes the connection.
    pub(super) async fn until_closed(mut self) -> String {
        let mut text = String::new();
        let read = timeout(Duration::from_secs(60), self.0.read_to_string(&mut text));
        read.await.expect("the server to close the connection").unwrap();
        text
    }

    /// The status and JSON of the only reply.
    pub(super) async fn reply(self) -> (u16, Value) {
        let text = self.until_closed().await;
        let (head, body) = text.split_once("\r\n\r\n").expect("a reply");
        (head[9..12].parse().unwrap(), serde_json::from_str(body).expect("a JSON body"))
    }
}
