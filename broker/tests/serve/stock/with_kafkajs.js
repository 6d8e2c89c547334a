// kafkajs as a command: ADDRESS ISOLATION TOPIC...
// Reads the topics from their beginning, in a group named ISOLATION, and prints "TOPIC VALUE".

const { Kafka, logLevel } = require("kafkajs");

async function consume(address, isolation, ...topics) {
	const kafka = new Kafka({
		brokers: [address],
		logLevel: logLevel.WARN,
		// Its own logger writes some levels to stdout.
		logCreator: () => (entry) => console.error(entry.log),
	});
	const consumer = kafka.consumer({
		groupId: isolation,
		readUncommitted: isolation === "read_uncommitted",
	});
	await consumer.connect();
	await consumer.subscribe({ topics, fromBeginning: true });
	await consumer.run({
		eachMessage: async ({ topic, message }) => {
			console.log(`${topic} ${message.value}`);
		},
	});
}

consume(...process.argv.slice(2));
