//go:build unix

package bindings

// #include "shim.h"
import "C"

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/admit/metrics"
)

// A controller is admit's, with what was set up for it.
type controller struct {
	*admit.Controller
	daemon   *daemon
	srs, pce *admit.Loader[fileCopy] // nil if the daemon has no load
	trace    *os.File
	closed   atomic.Bool
}

//export headroom_go_open
func headroom_go_open(configPath, configText *C.const_char, given *C.callbacks, out *C.headroom_handle) C.headroom_code {
	d := newDaemon(given)
	defer d.leave()
	return answer(out, func() (C.headroom_handle, error) {
		c, err := open(configPath, configText, d)
		if errors.Is(err, fs.ErrNotExist) {
			return 0, errors.New(err.Error()) // it is no key that is missing
		}
		if err != nil {
			return 0, err
		}
		return register(c), nil
	})
}

func open(configPath, configText *C.const_char, d *daemon) (_ *controller, err error) {
	c := &controller{daemon: d}
	d.enter() // until finish
	defer func() {
		if err != nil {
			_ = c.finish() // err says more
		}
	}()
	cfg, err := readConfig(configPath, configText)
	if err != nil {
		return nil, err
	}
	if d.callbacks.options.load == nil {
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

func readConfig(configPath, configText *C.const_char) (admit.Config, error) {
	if configText == nil {
		path, err := goText("the config's path", configPath)
		if err != nil {
			return admit.Config{}, err
		}
		return admit.LoadConfig(path)
	}
	if configPath != nil {
		return admit.Config{}, invalid("give the config's path or its text, not both")
	}
	return admit.ParseConfig(C.GoString(configText))
}

func (c *controller) options() ([]admit.Option, error) {
	given := &c.daemon.callbacks.options
	if (given.load == nil) != (given.evict == nil) {
		return nil, invalid("give both load and evict, or neither")
	}
	if given.load == nil && c.daemon.callbacks.fetch != nil {
		return nil, invalid("fetch needs load and evict")
	}
	var options []admit.Option
	if given.load != nil {
		c.srs = c.daemon.loader(false)
		c.pce = c.daemon.loader(true)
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

//export headroom_go_close
func headroom_go_close(h C.headroom_handle) C.headroom_code {
	return act(h, (*controller).release)
}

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

//export headroom_go_status
func headroom_go_status(h C.headroom_handle, out **C.char) C.headroom_code {
	return ask(h, out, func(c *controller) (*C.char, error) {
		status, err := json.Marshal(c.Status())
		if err != nil {
			return nil, err
		}
		return C.CString(string(status)), nil
	})
}

//export headroom_go_metrics
func headroom_go_metrics(h C.headroom_handle, out **C.char) C.headroom_code {
	return ask(h, out, func(c *controller) (*C.char, error) {
		registry := prometheus.NewRegistry()
		registry.MustRegister(metrics.NewCollector(c.Controller))
		families, err := registry.Gather()
		if err != nil {
			return nil, err
		}
		var text strings.Builder
		for _, family := range families {
			if _, err := expfmt.MetricFamilyToText(&text, family); err != nil {
				return nil, err
			}
		}
		// A config can put a NUL in a circuit's ID, and C would take it for the end.
		return C.CString(strings.ReplaceAll(text.String(), "\x00", "\uFFFD")), nil
	})
}
