package main

import "fmt"

type promise int

const (
	atLeastOnce promise = iota
	// Twice only if the sender itself had to send it twice.
	once
	onceInOrder
)

// A ledger is what one reader has had of one stream. It is as large as the reader is out of order.
type ledger struct {
	promise promise
	// All before this have arrived.
	next  int
	ahead map[int]bool
}

func (l *ledger) enter(number int, wasResent bool) error {
	isRepeat := number < l.next || l.ahead[number]
	switch {
	case isRepeat && l.promise != atLeastOnce && !wasResent:
		return fmt.Errorf("message %d was sent once and came twice", number)
	case isRepeat:
		return nil
	case number > l.next && l.promise == onceInOrder:
		return fmt.Errorf("message %d came in place of %d, which is lost or out of order", number, l.next)
	}
	for l.ahead[number] = true; l.ahead[l.next]; l.next++ {
		delete(l.ahead, l.next)
	}
	return nil
}
