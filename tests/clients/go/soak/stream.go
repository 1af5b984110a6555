package main

import (
	"context"
	"fmt"
	"log"
	"sync"
	"time"
)

// By name. It is complete before anything is read.
var streams = map[string]*stream{}

// A stream sends numbered messages, and repeats each batch until it is acknowledged.
type stream struct {
	name, protocol string
	// Whether it counts for its protocol's latency.
	isTimed     bool
	interval    time.Duration
	batch, size int
	send        func([]message) error
	readers     map[string]promise

	lock               sync.Mutex
	sent, acknowledged int
	// The first numbers of the batches that had to be repeated: a few for each fault.
	resent  map[int]bool
	ledgers map[string]*ledger
	began   time.Time
}

func (s *stream) register() {
	s.batch, s.began = max(s.batch, 1), time.Now()
	s.resent, s.ledgers = map[int]bool{}, map[string]*ledger{}
	for reader, promise := range s.readers {
		s.ledgers[reader] = &ledger{promise: promise, ahead: map[int]bool{}}
	}
	streams[s.name] = s
}

func (s *stream) run(sending context.Context) {
	// Uneven pauses keep the streams from falling into step.
	pauses := dice(len(s.name)<<8 + int(s.name[len(s.name)-1]))
	for sending.Err() == nil {
		began := time.Now()
		s.sendNext()
		took := time.Since(began)
		fmt.Println("sent", s.protocol, s.batch)
		// The sends that a slow one has held up count too, from when they were due.
		for late := time.Duration(0); s.isTimed && late < took; late += s.interval {
			fmt.Printf("took %s %.3f %.6f\n", s.protocol, float64(began.Add(late).UnixMilli())/1000, (took - late).Seconds())
		}
		time.Sleep(s.interval/2 + time.Duration(pauses.Int64N(int64(s.interval))) - took)
	}
}

func (s *stream) sendNext() {
	first := s.sent
	var batch []message
	for number := first; number < first+s.batch; number++ {
		batch = append(batch, message{stream: s.name, number: number, size: s.size})
	}
	s.locked(func() { s.sent += s.batch })
	for err := s.send(batch); err != nil; err = s.send(batch) {
		log.Printf("%s, message %d: %v", s.name, first, err)
		s.locked(func() { s.resent[first] = true })
		time.Sleep(500 * time.Millisecond)
	}
	s.locked(func() { s.acknowledged = s.sent })
}

func (s *stream) locked(do func()) {
	s.lock.Lock()
	defer s.lock.Unlock()
	do()
}

func (s *stream) enter(reader string, number int) error {
	s.lock.Lock()
	defer s.lock.Unlock()
	if number >= s.sent {
		return fmt.Errorf("message %d was never sent", number)
	}
	return s.ledgers[reader].enter(number, s.resent[number-number%s.batch])
}

// awaited describes everything that is under way, by the message that it has got to.
func (s *stream) awaited() (all []string) {
	s.lock.Lock()
	defer s.lock.Unlock()
	if s.acknowledged < s.sent {
		all = append(all, fmt.Sprintf("message %d was not acknowledged", s.acknowledged))
	}
	for reader, ledger := range s.ledgers {
		if ledger.next < s.acknowledged {
			all = append(all, fmt.Sprintf("the acknowledged message %d did not reach %s", ledger.next, reader))
		}
	}
	return all
}

// watch fails once anything has stood still for too long.
func (s *stream) watch() {
	var since map[string]time.Time
	for now := range time.Tick(time.Second) {
		earlier := since
		since = map[string]time.Time{}
		for _, what := range s.awaited() {
			if since[what] = earlier[what]; since[what].IsZero() {
				since[what] = now
			} else if now.Sub(since[what]) > patience {
				fail("%s: %s within %v", s.name, what, patience)
			}
		}
	}
}

// finish waits for the readers, once the sending has stopped.
func (s *stream) finish() {
	for len(s.awaited()) > 0 {
		time.Sleep(100 * time.Millisecond)
	}
	if planned := int(time.Since(s.began)/s.interval) * s.batch; s.acknowledged*3 < planned {
		fail("%s: only %d of about %d messages were sent", s.name, s.acknowledged, planned)
	}
	log.Printf("%s: %d messages, %d batches repeated", s.name, s.acknowledged, len(s.resent))
}
