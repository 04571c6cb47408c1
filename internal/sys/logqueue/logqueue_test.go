package logqueue

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	lt "github.com/headroom-go/headroom/internal/testkit/ledgertest"
)

// textLogger writes lines without time or level to w, and calls before with each one's message.
func textLogger(w io.Writer, before func(message string)) *slog.Logger {
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		switch a.Key {
		case slog.TimeKey, slog.LevelKey:
			return slog.Attr{}
		case slog.MessageKey:
			before(a.Value.String())
		}
		return a
	}}))
}

func TestLinesArriveInOrderWithTheirAttributesAndTheHandlersLevel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q Queue
		var out bytes.Buffer
		log := q.Logger(textLogger(&out, func(string) {}))
		log.Info("one", "n", 1)
		log.Debug("hidden")
		q.Flush()
		log.With("a", 1).WithGroup("g").Warn("two", "n", 2)
		q.Flush()
		lt.Equal(t, "log", out.String(), "msg=one n=1\nmsg=two a=1 g.n=2\n")
		lt.Equal(t, "dropped", q.Dropped(), 0)
	})
}

func TestABlockedHandlerDelaysNoOneAndLosesOnlyTheNewestLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q Queue
		var out bytes.Buffer
		gate, start := make(chan struct{}), time.Now()
		log := q.Logger(textLogger(&out, func(string) { <-gate }))
		var want strings.Builder
		for i := range 1 + length + 7 {
			log.Info(fmt.Sprint(i))
			if synctest.Wait(); i <= length {
				fmt.Fprintf(&want, "msg=%d\n", i)
			}
		}
		q.Flush()
		lt.Equal(t, "waited", time.Since(start), patience)
		lt.Equal(t, "dropped", q.Dropped(), 7)
		close(gate)
		q.Flush()
		lt.Equal(t, "log", out.String(), want.String())
	})
}

func TestAHandlerMayPanicExitOrLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q Queue
		var out bytes.Buffer
		var log *slog.Logger
		log = q.Logger(textLogger(&out, func(message string) {
			switch message {
			case "panic":
				panic(message)
			case "exit":
				runtime.Goexit()
			case "log":
				log.Info("nested")
			}
		}))
		for _, message := range []string{"panic", "exit", "log"} {
			log.Info(message)
		}
		q.Flush()
		lt.Equal(t, "log", out.String(), "msg=log\nmsg=nested\n")
		lt.Equal(t, "dropped", q.Dropped(), 2)
	})
}
