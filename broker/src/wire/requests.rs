//! The shape of each request, in the versions that we serve.

use super::shape::Kind::{Array, Blob, Boolean, Fixed, Struct, Text};
use super::shape::{Field, INT8, INT16, INT32, INT64, field};

pub const PRODUCE: &[Field] = &[
    field("transactional_id", Text),
    field("acks", INT16),
    field("timeout_ms", INT32),
    field(
        "topic_data",
        Array(&Struct(&[
            field("name", Text),
            field(
                "partition_data",
                Array(&Struct(&[field("index", INT32), field("records", Blob)])),
            ),
        ])),
    ),
];

pub const FETCH: &[Field] = &[
    field("replica_id", INT32),
    field("max_wait_ms", INT32),
    field("min_bytes", INT32),
    field("max_bytes", INT32),
    field("isolation_level", INT8),
    field("session_id", INT32).since(7),
    field("session_epoch", INT32).since(7),
    field(
        "topics",
        Array(&Struct(&[
            field("topic", Text),
            field(
                "partitions",
                Array(&Struct(&[
                    field("partition", INT32),
                    field("current_leader_epoch", INT32).since(9),
                    field("fetch_offset", INT64),
                    field("log_start_offset", INT64).since(5),
                    field("partition_max_bytes", INT32),
                ])),
            ),
        ])),
    ),
    field(
        "forgotten_topics_data",
        Array(&Struct(&[
            field("topic", Text),
            field("partitions", Array(&INT32)),
        ])),
    )
    .since(7),
    field("rack_id", Text).since(11),
];

pub const LIST_OFFSETS: &[Field] = &[
    field("replica_id", INT32),
    field("isolation_level", INT8).since(2),
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
            field(
                "partitions",
                Array(&Struct(&[
                    field("partition_index", INT32),
                    field("current_leader_epoch", INT32).since(4),
                    field("timestamp", INT64),
                ])),
            ),
        ])),
    ),
];

pub const METADATA: &[Field] = &[
    field(
        "topics",
        Array(&Struct(&[
            field("topic_id", Fixed(16)).since(10),
            field("name", Text),
        ])),
    ),
    field("allow_auto_topic_creation", Boolean).since(4),
    field("include_cluster_authorized_operations", Boolean).since(8),
    field("include_topic_authorized_operations", Boolean).since(8),
];

pub const OFFSET_COMMIT: &[Field] = &[
    field("group_id", Text),
    field("generation_id", INT32),
    field("member_id", Text),
    field("group_instance_id", Text).since(7),
    field("retention_time_ms", INT64).until(4),
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
            field(
                "partitions",
                Array(&Struct(&[
                    field("partition_index", INT32),
                    field("committed_offset", INT64),
                    field("committed_leader_epoch", INT32).since(6),
                    field("committed_metadata", Text),
                ])),
            ),
        ])),
    ),
];

pub const OFFSET_FETCH: &[Field] = &[
    field("group_id", Text),
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
            field("partition_indexes", Array(&INT32)),
        ])),
    ),
    field("require_stable", Boolean).since(7),
];

pub const FIND_COORDINATOR: &[Field] = &[field("key", Text), field("key_type", INT8).since(1)];

pub const JOIN_GROUP: &[Field] = &[
    field("group_id", Text),
    field("session_timeout_ms", INT32),
    field("rebalance_timeout_ms", INT32).since(1),
    field("member_id", Text),
    field("group_instance_id", Text).since(5),
    field("protocol_type", Text),
    field(
        "protocols",
        Array(&Struct(&[field("name", Text), field("metadata", Blob)])),
    ),
];

pub const HEARTBEAT: &[Field] = &[
    field("group_id", Text),
    field("generation_id", INT32),
    field("member_id", Text),
    field("group_instance_id", Text).since(3),
];

pub const LEAVE_GROUP: &[Field] = &[
    field("group_id", Text),
    field("member_id", Text).until(2),
    field(
        "members",
        Array(&Struct(&[
            field("member_id", Text),
            field("group_instance_id", Text),
        ])),
    )
    .since(3),
];

pub const SYNC_GROUP: &[Field] = &[
    field("group_id", Text),
    field("generation_id", INT32),
    field("member_id", Text),
    field("group_instance_id", Text).since(3),
    field(
        "assignments",
        Array(&Struct(&[
            field("member_id", Text),
            field("assignment", Blob),
        ])),
    ),
];

pub const DESCRIBE_GROUPS: &[Field] = &[
    field("groups", Array(&Text)),
    field("include_authorized_operations", Boolean).since(3),
];

pub const LIST_GROUPS: &[Field] = &[
    field("states_filter", Array(&Text)).since(4),
    field("types_filter", Array(&Text)).since(5),
];

pub const API_VERSIONS: &[Field] = &[
    field("client_software_name", Text).since(3),
    field("client_software_version", Text).since(3),
];

pub const CREATE_TOPICS: &[Field] = &[
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
            field("num_partitions", INT32),
            field("replication_factor", INT16),
            field(
                "assignments",
                Array(&Struct(&[
                    field("partition_index", INT32),
                    field("broker_ids", Array(&INT32)),
                ])),
            ),
            field(
                "configs",
                Array(&Struct(&[field("name", Text), field("value", Text)])),
            ),
        ])),
    ),
    field("timeout_ms", INT32),
    field("validate_only", Boolean),
];

pub const DELETE_TOPICS: &[Field] = &[
    field("topic_names", Array(&Text)),
    field("timeout_ms", INT32),
];

pub const DELETE_RECORDS: &[Field] = &[
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
            field(
                "partitions",
                Array(&Struct(&[
                    field("partition_index", INT32),
                    field("offset", INT64),
                ])),
            ),
        ])),
    ),
    field("timeout_ms", INT32),
];

pub const INIT_PRODUCER_ID: &[Field] = &[
    field("transactional_id", Text),
    field("transaction_timeout_ms", INT32),
    field("producer_id", INT64).since(3),
    field("producer_epoch", INT16).since(3),
];

pub const OFFSET_FOR_LEADER_EPOCH: &[Field] = &[
    field("replica_id", INT32).since(3),
    field(
        "topics",
        Array(&Struct(&[
            field("topic", Text),
            field(
                "partitions",
                Array(&Struct(&[
                    field("partition", INT32),
                    field("current_leader_epoch", INT32),
                    field("leader_epoch", INT32),
                ])),
            ),
        ])),
    ),
];

pub const DESCRIBE_CONFIGS: &[Field] = &[
    field(
        "resources",
        Array(&Struct(&[
            field("resource_type", INT8),
            field("resource_name", Text),
            field("configuration_keys", Array(&Text)),
        ])),
    ),
    field("include_synonyms", Boolean),
];

pub const ALTER_CONFIGS: &[Field] = &[
    field(
        "resources",
        Array(&Struct(&[
            field("resource_type", INT8),
            field("resource_name", Text),
            field(
                "configs",
                Array(&Struct(&[field("name", Text), field("value", Text)])),
            ),
        ])),
    ),
    field("validate_only", Boolean),
];

pub const CREATE_PARTITIONS: &[Field] = &[
    field(
        "topics",
        Array(&Struct(&[
            field("name", Text),
            field("count", INT32),
            field(
                "assignments",
                Array(&Struct(&[field("broker_ids", Array(&INT32))])),
            ),
        ])),
    ),
    field("timeout_ms", INT32),
    field("validate_only", Boolean),
];

pub const DELETE_GROUPS: &[Field] = &[field("groups_names", Array(&Text))];

pub const INCREMENTAL_ALTER_CONFIGS: &[Field] = &[
    field(
        "resources",
        Array(&Struct(&[
            field("resource_type", INT8),
            field("resource_name", Text),
            field(
                "configs",
                Array(&Struct(&[
                    field("name", Text),
                    field("config_operation", INT8),
                    field("value", Text),
                ])),
            ),
        ])),
    ),
    field("validate_only", Boolean),
];
