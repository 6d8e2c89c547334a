//! DescribeCluster.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::context::RequestContext;
use super::shared::numbers::wire_id;
use crate::access::{CLUSTER_NAME, ResourceType};

const BROKERS: i8 = 1;

pub async fn handle(
    context: &RequestContext<'_>,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let response =
        DescribeClusterResponse::default().with_cluster_id(context.cluster_id().to_owned().into());
    if request.endpoint_type != BROKERS {
        return response
            .with_error_code(ResponseError::MismatchedEndpointType.code())
            .with_error_message(Some(
                "this cluster has only brokers, and no controllers".into(),
            ));
    }
    let (listed, controller) = context.listed_nodes(|_| false);
    // A node that is down has no address on record.
    let down = context.stopped_nodes().into_iter();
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
        .with_cluster_authorized_operations(context.operations(
            request.include_cluster_authorized_operations,
            ResourceType::Cluster,
            CLUSTER_NAME,
        ))
        .with_controller_id(wire_id(controller))
        .with_brokers(brokers.chain(fenced).collect())
}
