//! What an unhealthy node does with a new connection.
//!
//! Given any reply, a Kafka client would keep asking this node for metadata, so it gets none, and
//! asks another. An operator's command is told the reason.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::Disconnect;
use crate::handlers::{Fault, refuse_order};
use crate::wire::operator::{FRAME_BYTES_MAX, KEY};

pub async fn turn_away(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    reason: &str,
) -> Result<(), Disconnect> {
    let len = stream.read_u32().await? as usize;
    if len > FRAME_BYTES_MAX {
        return Ok(());
    }
    // Closing with bytes unread would reset the connection, and could lose the reply.
    let mut frame = vec![0; len];
    stream.read_exact(&mut frame).await?;
    if frame.starts_with(&KEY.to_be_bytes()) {
        let (header, _) = crate::wire::decode(frame.into()).map_err(Fault::Wire)?;
        for piece in refuse_order(&header, reason)?
            .into_iter()
            .flat_map(|it| it.pieces)
        {
            stream.write_all(&piece).await?;
        }
    }
    Ok(stream.shutdown().await?)
}
