// franz-go as a command: ADDRESS TOPIC MECHANISM USER PASSWORD logs in, and sends each line.
package main

import (
	"bufio"
	"context"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func main() {
	if len(os.Args) != 6 {
		log.Fatal("usage: with_franz_go ADDRESS TOPIC MECHANISM USER PASSWORD")
	}
	address, topic, mechanism, user, password := os.Args[1], os.Args[2], os.Args[3], os.Args[4], os.Args[5]
	logins := map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: user, Pass: password}.AsMechanism(),
		"SCRAM-SHA-256": scram.Auth{User: user, Pass: password}.AsSha256Mechanism(),
		"SCRAM-SHA-512": scram.Auth{User: user, Pass: password}.AsSha512Mechanism(),
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.DefaultProduceTopic(topic), kgo.SASL(logins[mechanism]))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	if err := client.Ping(context.Background()); err != nil {
		log.Fatal(err)
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if err := client.ProduceSync(context.Background(), kgo.StringRecord(lines.Text())).FirstErr(); err != nil {
			log.Fatal(err)
		}
	}
}
