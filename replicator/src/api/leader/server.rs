//! Performs what other nodes ask of the partitions that this one leads.

use std::sync::Arc;

use strandline_engine::tagged;

use super::SERVICE;
use super::perform::perform;
use crate::api::client::Client;
use crate::error::{Cause, Result};
use crate::node::{Request, Ticket};
use crate::wire::{Answer, LeaderReply, LeaderRequest};

pub fn serve(client: &Arc<Client>) {
    // It fails only on a node that has stopped already.
    let Ok(mut service) = client.node().peers().requests().serve(SERVICE) else {
        return;
    };
    let own = client.clone();
    client.node().context().tasks().spawn(async move {
        while let Some(request) = service.recv().await {
            let begun = begin(&own, &request);
            own.node().context().tasks().spawn(async move {
                let result = async { begun?.await }.await;
                request.reply(tagged::encode(&LeaderReply::of(result)));
            });
        }
    });
}

fn begin(client: &Arc<Client>, request: &Request) -> Result<Ticket<Answer>> {
    let asked: LeaderRequest =
        tagged::decode(request.body()).map_err(|error| Cause::Undecodable(error.to_string()))?;
    let partition = client.log(&asked.name, asked.log_id)?;
    Ok(perform(partition.in_epoch(asked.epoch), asked.operation))
}
