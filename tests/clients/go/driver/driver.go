// Package driver is the command line and line format that docs/testing.md describes.
package driver

import (
	"bufio"
	"context"
	"encoding/hex"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
)

// Header is a record header. Here and in Record, a nil slice is a null.
type Header struct {
	Name  string
	Value []byte
}

// Record is a record and its partition.
type Record struct {
	Partition  int32
	Key, Value []byte
	Headers    []Header
}

// Client is one client library.
type Client interface {
	Produce(broker, topic, codec string, records []Record) error
	// Consume passes count records to Show.
	Consume(broker, topic string, partitions, count int) error
	// Join consumes in a group until the context ends, and then leaves.
	Join(ctx context.Context, member Member) error
}

// Main runs the command in the program's arguments.
func Main(client Client) {
	switch args := os.Args[1:]; {
	case len(args) == 4 && args[0] == "produce":
		check(client.Produce(args[1], args[2], args[3], readRecords()))
	case len(args) == 5 && args[0] == "consume":
		check(client.Consume(args[1], args[2], number(args[3]), number(args[4])))
	case (len(args) == 6 || len(args) == 7) && args[0] == "join":
		check(client.Join(untilInputEnds(), parseMember(args[1:])))
	default:
		log.Fatalf("unknown command: %q", args)
	}
}

// Show prints a consumed record.
func Show(offset int64, record Record) {
	words := []any{offset, record.Partition, encode(record.Key), encode(record.Value)}
	for _, header := range record.Headers {
		words = append(words, encode([]byte(header.Name)), encode(header.Value))
	}
	fmt.Println(words...)
}

func readRecords() []Record {
	var records []Record
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		words := strings.Fields(lines.Text())
		record := Record{Partition: int32(number(words[0])), Key: decode(words[1]), Value: decode(words[2])}
		for i := 3; i < len(words); i += 2 {
			record.Headers = append(record.Headers, Header{string(decode(words[i])), decode(words[i+1])})
		}
		records = append(records, record)
	}
	check(lines.Err())
	return records
}

func decode(word string) []byte {
	if word == "-" {
		return nil
	}
	data, err := hex.AppendDecode([]byte{}, []byte(word[1:]))
	check(err)
	return data
}

func encode(data []byte) string {
	if data == nil {
		return "-"
	}
	return "x" + hex.EncodeToString(data)
}

func number(word string) int {
	n, err := strconv.Atoi(word)
	check(err)
	return n
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
