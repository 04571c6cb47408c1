package main

// #include "shim.h"
import "C"

import (
	"errors"
	"os"
	"sync/atomic"

	"github.com/headroom-go/headroom/admit"
)

// A controller is admit's, with what was set up for it.
type controller struct {
	*admit.Controller
	daemon   *daemon
	srs, pce *admit.Loader[fileCopy] // not in use if the daemon has no load
	trace    *os.File
	closed   atomic.Bool
}

func open(configPath *C.const_char, d *daemon) (_ *controller, err error) {
	c := &controller{daemon: d, srs: d.loader(false), pce: d.loader(true)}
	d.enter() // until finish
	defer func() {
		if err != nil {
			_ = c.finish() // err says more
		}
	}()
	path, err := goText("the config's path", configPath)
	if err != nil {
		return nil, err
	}
	cfg, err := admit.LoadConfig(path)
	if err != nil {
		return nil, err
	}
	if d.options.load == nil {
		cfg.PCE = admit.PCENever // C could not read the built-in loader's
	}
	options, err := c.options()
	if err != nil {
		return nil, err
	}
	if c.Controller, err = admit.Open(cfg, options...); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *controller) options() ([]admit.Option, error) {
	given := c.daemon.options
	if (given.load == nil) != (given.evict == nil) {
		return nil, invalid("give both load and evict, or neither")
	}
	var options []admit.Option
	if given.load != nil {
		options = append(options, admit.WithSRSLoader(c.srs), admit.WithPCELoader(c.pce))
	}
	if given.reclaim != nil {
		options = append(options, admit.WithReclaim(c.daemon.reclaim))
	}
	if given.log != nil {
		options = append(options, admit.WithLogger(c.daemon.logger()))
	}
	if given.trace_path != nil {
		path, err := goText("the trace's path", given.trace_path)
		if err != nil {
			return nil, err
		}
		if c.trace, err = os.Create(path); err != nil {
			return nil, err
		}
		options = append(options, admit.WithTrace(c.trace))
	}
	return options, nil
}

func (*controller) kind() string { return "controller" }

// release closes the controller. Later calls do nothing.
func (c *controller) release() error {
	if c.closed.Swap(true) {
		return nil
	}
	return errors.Join(c.Close(), c.finish())
}

func (c *controller) finish() error {
	defer c.daemon.leave()
	if c.trace == nil {
		return nil
	}
	return c.trace.Close()
}
