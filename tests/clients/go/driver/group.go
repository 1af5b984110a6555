package driver

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"
)

// Tick is how often a member sends a heartbeat and commits.
const Tick = 200 * time.Millisecond

// Member says how to join a group. Instance is empty unless the member is static.
type Member struct {
	Broker, Topic, Group, Assignor, Instance string
	Session                                  time.Duration
}

// Report prints that partitions were "assigned" or "revoked".
func Report(event string, partitions ...int32) {
	for _, partition := range partitions {
		fmt.Println(event, partition)
	}
}

func parseMember(args []string) Member {
	session := time.Duration(number(args[4])) * time.Millisecond
	member := Member{Broker: args[0], Topic: args[1], Group: args[2], Assignor: args[3], Session: session}
	if len(args) > 5 {
		member.Instance = args[5]
	}
	return member
}

func untilInputEnds() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		_, err := io.Copy(io.Discard, os.Stdin)
		check(err)
	}()
	return ctx
}
