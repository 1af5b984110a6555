package main

import (
	"bytes"
	"fmt"
	"time"
)

// The stream of messages that are aborted or rolled back, which nobody may read.
const void = "void"

var filler = bytes.Repeat([]byte("0123456789abcdefghijklmnopqrstuvwxyz-"), 64)

// A message's body follows from these, so a reader can check every byte.
type message struct {
	stream string
	number int
	// The Unix time in milliseconds before which it must not arrive.
	due  int64
	size int
}

func (m message) body() []byte {
	head := fmt.Appendf(nil, "%s %d %d %d\n", m.stream, m.number, m.due, m.size)
	return append(head, filler[m.number%256:][:m.size]...)
}

func (m message) voided() message {
	m.stream = void
	return m
}

func parse(body []byte) (m message) {
	head, _, _ := bytes.Cut(body, []byte("\n"))
	_, err := fmt.Sscan(string(head), &m.stream, &m.number, &m.due, &m.size)
	if err != nil || m.number < 0 || m.size < 0 || m.size > len(filler)-256 || !bytes.Equal(m.body(), body) {
		fail("a message is not as it was sent: %.80q", body)
	}
	return m
}

// receive enters a message in its stream's ledger for that reader.
func receive(reader string, body []byte) {
	m := parse(body)
	from := streams[m.stream]
	switch {
	case m.stream == void:
		fail("%s was given message %d, which was aborted or rolled back", reader, m.number)
	case from == nil || from.ledgers[reader] == nil:
		fail("%s was given a message of %s, which is not for it", reader, m.stream)
	case time.Now().UnixMilli() < m.due:
		fail("%s was given message %d of %s before its time", reader, m.number, m.stream)
	}
	if err := from.enter(reader, m.number); err != nil {
		fail("%s, reading %s: %v", reader, m.stream, err)
	}
}
