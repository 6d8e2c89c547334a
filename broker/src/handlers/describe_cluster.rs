//! DescribeCluster.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::context::RequestContext;
use super::shared::numbers::wire_id;
use super::shared::operations::{ON_CLUSTER, if_asked};

const BROKERS: i8 = 1;

pub async fn handle(
    context: &RequestContext<'_>,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let broker = context.broker();
    let response =
        DescribeClusterResponse::default().with_cluster_id(broker.cluster_id().to_owned().into());
    if request.endpoint_type != BROKERS {
        return response
            .with_error_code(ResponseError::MismatchedEndpointType.code())
            .with_error_message(Some(
                "this cluster has only brokers, and no controllers".into(),
            ));
    }
    let (listed, controller) = broker.listed_nodes(|_| false);
    // A node that is down has no address on record.
    let running = broker.running_nodes();
    let down = broker
        .topics()
        .duties()
        .into_keys()
        .filter(|&id| running.iter().all(|it| it.id != id));
    let fenced = down.filter(|_| request.include_fenced_brokers).map(|id| {
        DescribeClusterBroker::default()
            .with_broker_id(wire_id(id))
            .with_port(-1)
            .with_is_fenced(true)
    });
    let brokers = listed.into_iter().map(|node| {
        DescribeClusterBroker::default()
            .with_broker_id(wire_id(node.id))
            .with_host(node.address.host.into())
            .with_port(node.address.port.into())
            .with_rack(node.rack.map(Into::into))
    });
    response
        .with_cluster_authorized_operations(if_asked(
            request.include_cluster_authorized_operations,
            ON_CLUSTER,
        ))
        .with_controller_id(wire_id(controller))
        .with_brokers(brokers.chain(fenced).collect())
}
