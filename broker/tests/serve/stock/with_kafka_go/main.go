// kafka-go as a command: ADDRESS ISOLATION TOPIC...
// Reads partition 0 of each topic from its beginning, and prints "TOPIC VALUE".
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/segmentio/kafka-go"
)

func consume(config kafka.ReaderConfig) {
	reader := kafka.NewReader(config)
	for {
		message, err := reader.ReadMessage(context.Background())
		if err != nil {
			log.Fatal(err)
		}
		// kafka-go delivers a transaction's marker as if it were data.
		isMarker := len(message.Key) == 4 && message.Key[0] == 0
		if !isMarker {
			fmt.Printf("%s %s\n", message.Topic, message.Value)
		}
	}
}

func main() {
	if len(os.Args) < 4 {
		log.Fatal("usage: with_kafka_go ADDRESS ISOLATION TOPIC...")
	}
	config := kafka.ReaderConfig{
		Brokers:     []string{os.Args[1]},
		ErrorLogger: kafka.LoggerFunc(log.Printf),
	}
	if os.Args[2] == "read_committed" {
		config.IsolationLevel = kafka.ReadCommitted
	}
	for _, config.Topic = range os.Args[3:] {
		go consume(config)
	}
	select {}
}
