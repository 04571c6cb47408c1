// Dispatcher is Headroom's tutorial: it submits a dozen Filecoin-shaped jobs at once, at 1/256
// scale, and lets the controller decide when each partition starts. The files and the memory are
// real; the proving is a pause.
//
// This file is all that a dispatcher needs. The flags and the scaled files are in setup.go, and
// guarded.go shows an SRS that the daemon also uses outside its grants.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/headroom-go/headroom/admit"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

// dispatch runs every job. It keeps no queue and counts no bytes: the controller does both.
func (d *demo) dispatch(ctx context.Context, stdout, progress io.Writer) error {
	c, err := admit.Open(d.config, d.options...)
	if err != nil {
		return err
	}
	start := time.Now()
	errs := make([]error, len(d.jobs))
	var wg sync.WaitGroup
	for i, job := range d.jobs {
		wg.Go(func() {
			if errs[i] = c.Run(ctx, job, d.prove); errs[i] == nil {
				fmt.Fprintf(progress, "%5.1f s  %s done\n", time.Since(start).Seconds(), job.ID)
			}
		})
	}
	wg.Wait()
	summarize(stdout, c.Status(), len(d.jobs), time.Since(start))
	return errors.Join(append(errs, c.Close())...)
}

// prove runs one partition. By now its working set is charged, and its SRS loaded and pinned.
func (d *demo) prove(ctx context.Context, g *admit.Grant) error {
	circuit, pace := d.config.Circuits[g.Job().Circuit], paces[g.Job().Circuit]

	// Synthesis fills the working set. The buffers are off the Go heap, and paid for by the grant.
	if g.PCE() == nil {
		pace.synthesis = pace.synthesis * 142 / 100
	}
	synthesized := time.After(pace.synthesis)
	early, err := g.EarlyBuffer(circuit.EarlyRelease)
	if err != nil {
		return err
	}
	late, err := g.Buffer(circuit.WorkingSet - circuit.EarlyRelease)
	if err != nil {
		return err
	}
	fill(early, g.SRS().Bytes())
	fill(late, g.SRS().Bytes())
	defer d.overuse(circuit.WorkingSet)()
	if err := await(ctx, synthesized); err != nil {
		return err
	}

	turn, err := g.GPU(ctx) // another partition may have the synthesis slot meanwhile
	if err != nil {
		return err
	}
	err = await(ctx, time.After(pace.gpu)) // the kernels read the early buffer until they end
	turn.Release()
	g.ProveStarted() // only now may another partition have its bytes
	if err == nil && g.Job().Circuit == guardedCircuit {
		d.guarded.verifyLater(g.SRS())
	}
	return err
}

// fill writes a byte of the SRS to every page, so that the kernel has to provide them all.
func fill(buf, srs []byte) {
	for i := 0; i < len(buf); i += 4096 {
		buf[i] = srs[i%len(srs)] | 1
	}
}

func await(ctx context.Context, done <-chan time.Time) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
