import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.*;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.message.FetchRequestData;
import org.apache.kafka.common.message.FetchResponseData.PartitionData;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.Errors;
import org.apache.kafka.common.requests.*;
import org.apache.kafka.common.serialization.*;

/** Drives Kafka's own clients: a JSON command on each line of stdin, its answer on stdout. */
public class Client {
    static final ObjectMapper JSON = new ObjectMapper();

    record Consumed(long offset, long timestamp, Integer epoch, String key, String value,
            List<List<String>> headers) {}

    record Found(long offset, long timestamp, Integer epoch) {}

    record Aborted(long producer, long first, Long marker) {}

    record Known(long id, int epoch, int sequence, Long open) {}

    final int port;
    final Admin admin;
    final Map<String, Producer<String, String>> producers = new HashMap<>();
    final Map<IsolationLevel, Consumer<String, String>> consumers = new HashMap<>();

    Client(int port) {
        this.port = port;
        admin = Admin.create(settings());
    }

    public static void main(String[] arguments) throws Exception {
        var client = new Client(Integer.parseInt(arguments[0]));
        var input = new BufferedReader(new InputStreamReader(System.in));
        try {
            for (String line; (line = input.readLine()) != null;) {
                System.out.println(JSON.writeValueAsString(client.run(JSON.readTree(line))));
            }
        } catch (Throwable failure) {
            failure.printStackTrace();
        }
        // Closing a producer would abort the transaction that it is meant to leave open.
        Runtime.getRuntime().halt(0);
    }

    Object run(JsonNode command) throws Exception {
        var partition = new TopicPartition(command.path("topic").asText(), 0);
        var isolation = command.path("committed").asBoolean()
                ? IsolationLevel.READ_COMMITTED : IsolationLevel.READ_UNCOMMITTED;
        var producer = producers.get(command.path("producer").asText());
        switch (command.get("do").asText()) {
            case "create" -> {
                var topic = new NewTopic(partition.topic(), 1, (short) 1);
                admin.createTopics(List.of(topic.configs(strings(command)))).all().get();
            }
            case "configure" -> configure(partition.topic(), strings(command));
            case "connect" -> connect(command.get("producer").asText(), strings(command));
            case "begin" -> producer.beginTransaction();
            case "send" -> send(producer, partition, command.get("records"));
            case "commit" -> producer.commitTransaction();
            case "abort" -> producer.abortTransaction();
            case "abort_for" -> admin.abortTransaction(new AbortTransactionSpec(partition,
                    command.get("id").asLong(), command.get("epoch").shortValue(),
                    command.get("coordinator_epoch").asInt())).all().get();
            case "delete_before" -> admin.deleteRecords(Map.of(partition,
                    RecordsToDelete.beforeOffset(command.get("offset").asLong()))).all().get();
            case "consume" -> { return consume(partition, isolation); }
            case "start" -> { return find(partition, isolation, OffsetSpec.earliest()).offset; }
            case "end" -> { return find(partition, isolation, OffsetSpec.latest()).offset; }
            case "newest" -> { return find(partition, isolation, OffsetSpec.maxTimestamp()); }
            case "at_time" -> {
                var time = OffsetSpec.forTimestamp(command.get("time").asLong());
                return find(partition, isolation, time);
            }
            case "batches" -> { return dataBatches(partition); }
            case "aborted" -> { return aborted(partition); }
            case "producers" -> { return knownProducers(partition); }
            default -> throw new IllegalArgumentException(command.toString());
        }
        return null;
    }

    Map<String, Object> settings() {
        return new HashMap<>(Map.of("bootstrap.servers", "127.0.0.1:" + port,
                "enable.metrics.push", false, "retry.backoff.ms", 20));
    }

    static Map<String, String> strings(JsonNode command) {
        var strings = new HashMap<String, String>();
        command.get("settings").properties()
                .forEach(entry -> strings.put(entry.getKey(), entry.getValue().asText()));
        return strings;
    }

    void configure(String topic, Map<String, String> settings) throws Exception {
        Collection<AlterConfigOp> changes = new ArrayList<>();
        settings.forEach((name, value) -> changes.add(
                new AlterConfigOp(new ConfigEntry(name, value), AlterConfigOp.OpType.SET)));
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        admin.incrementalAlterConfigs(Map.of(resource, changes)).all().get();
    }

    void connect(String name, Map<String, String> extra) {
        var settings = settings();
        // A batch then ends where the producer is flushed.
        settings.putAll(Map.of("linger.ms", 60_000, "batch.size", 1 << 20));
        settings.putAll(extra);
        var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        if (extra.containsKey("transactional.id")) {
            producer.initTransactions();
        }
        producers.put(name, producer);
    }

    static void send(Producer<String, String> producer, TopicPartition partition, JsonNode records)
            throws Exception {
        var results = new ArrayList<Future<RecordMetadata>>();
        for (var fields : records) {
            var record = new ProducerRecord<>(partition.topic(), 0, fields.get("timestamp").asLong(),
                    fields.get("key").textValue(), fields.get("value").textValue());
            for (var header : fields.get("headers")) {
                var value = header.get(1).textValue();
                record.headers().add(header.get(0).asText(), value == null ? null : value.getBytes());
            }
            results.add(producer.send(record));
        }
        producer.flush();
        for (var result : results) {
            result.get();
        }
    }

    List<Consumed> consume(TopicPartition partition, IsolationLevel isolation) {
        var consumer = consumers.computeIfAbsent(isolation, level -> {
            var settings = settings();
            settings.putAll(Map.of("isolation.level", level.toString(), "fetch.max.wait.ms", 10));
            return new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        });
        var only = List.of(partition);
        consumer.assign(only);
        consumer.seekToBeginning(only);
        long end = consumer.endOffsets(only).get(partition);
        long deadline = System.nanoTime() + Duration.ofMinutes(1).toNanos();
        var consumed = new ArrayList<Consumed>();
        while (consumer.position(partition) < end) {
            if (System.nanoTime() > deadline) {
                throw new IllegalStateException("stuck at " + consumer.position(partition));
            }
            for (var record : consumer.poll(Duration.ofMillis(20))) {
                var headers = new ArrayList<List<String>>();
                record.headers().forEach(header -> headers.add(Arrays.asList(header.key(),
                        header.value() == null ? null : new String(header.value()))));
                consumed.add(new Consumed(record.offset(), record.timestamp(),
                        record.leaderEpoch().orElse(null), record.key(), record.value(), headers));
            }
        }
        return consumed;
    }

    Found find(TopicPartition partition, IsolationLevel isolation, OffsetSpec spec)
            throws Exception {
        var found = admin.listOffsets(Map.of(partition, spec), new ListOffsetsOptions(isolation))
                .partitionResult(partition).get();
        return found.offset() < 0 ? null
                : new Found(found.offset(), found.timestamp(), found.leaderEpoch().orElse(null));
    }

    List<Known> knownProducers(TopicPartition partition) throws Exception {
        var state = admin.describeProducers(List.of(partition)).partitionResult(partition).get();
        return state.activeProducers().stream()
                .map(it -> new Known(it.producerId(), it.producerEpoch(), it.lastSequence(),
                        it.currentTransactionStartOffset().stream().boxed().findAny().orElse(null)))
                .toList();
    }

    /** The producer and base offset of each batch that holds data. */
    List<List<Long>> dataBatches(TopicPartition partition) throws Exception {
        var batches = new ArrayList<List<Long>>();
        for (var answer : fetchAll(partition, IsolationLevel.READ_UNCOMMITTED)) {
            for (var batch : FetchResponse.recordsOrFail(answer).batches()) {
                if (!batch.isControlBatch() && batch.countOrNull() > 0) {
                    batches.add(List.of(batch.producerId(), batch.baseOffset()));
                }
            }
        }
        return batches;
    }

    /**
     * What the broker tells a read_committed consumer of aborted transactions, which the consumer
     * keeps to itself: each one's producer and first offset. It ends at that producer's next abort.
     */
    List<Aborted> aborted(TopicPartition partition) throws Exception {
        var markers = new HashMap<Long, TreeSet<Long>>();
        for (var answer : fetchAll(partition, IsolationLevel.READ_UNCOMMITTED)) {
            for (var batch : FetchResponse.recordsOrFail(answer).batches()) {
                var own = markers.computeIfAbsent(batch.producerId(), id -> new TreeSet<>());
                for (var record : batch) {
                    if (batch.isControlBatch() && record.key().getShort(2) == 0) {
                        own.add(record.offset());
                    }
                }
            }
        }
        return fetchAll(partition, IsolationLevel.READ_COMMITTED).stream()
                .flatMap(answer -> answer.abortedTransactions().stream())
                .map(it -> new Aborted(it.producerId(), it.firstOffset(),
                        markers.getOrDefault(it.producerId(), new TreeSet<>()).higher(it.firstOffset())))
                .toList();
    }

    List<PartitionData> fetchAll(TopicPartition partition, IsolationLevel isolation)
            throws Exception {
        // The last version that names topics.
        short version = 12;
        var header = new RequestHeader(ApiKeys.FETCH, version, "aborted", 0);
        var answers = new ArrayList<PartitionData>();
        long next = find(partition, isolation, OffsetSpec.earliest()).offset;
        try (var socket = new Socket("127.0.0.1", port)) {
            socket.setTcpNoDelay(true);
            var in = new DataInputStream(socket.getInputStream());
            var out = new DataOutputStream(socket.getOutputStream());
            while (true) {
                var wanted = new FetchRequestData.FetchPartition()
                        .setFetchOffset(next).setPartitionMaxBytes(1 << 24);
                var topic = new FetchRequestData.FetchTopic()
                        .setTopic(partition.topic()).setPartitions(List.of(wanted));
                var request = new FetchRequestData()
                        .setIsolationLevel(isolation.id()).setTopics(List.of(topic));
                var frame = new FetchRequest(request, version).serializeWithHeader(header);
                out.writeInt(frame.remaining());
                out.write(frame.array(), frame.arrayOffset(), frame.remaining());
                var reply = ByteBuffer.wrap(in.readNBytes(in.readInt()));
                var response = (FetchResponse) AbstractResponse.parseResponse(reply, header);
                var answer = response.data().responses().get(0).partitions().get(0);
                Errors.forCode(answer.errorCode()).maybeThrow();
                long from = next;
                for (var batch : FetchResponse.recordsOrFail(answer).batches()) {
                    next = batch.nextOffset();
                }
                if (next == from) {
                    return answers;
                }
                answers.add(answer);
            }
        }
    }
}
