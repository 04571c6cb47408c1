package batch

import (
	"cmp"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/headroom-go/headroom/admit"
	"github.com/headroom-go/headroom/internal/sim/workload"
	"github.com/headroom-go/headroom/internal/text"
)

// defaultCircuit is that of the lines that name none.
const defaultCircuit = "default"

// gpuVariable lists the devices that a CUDA program may use.
const gpuVariable = "CUDA_VISIBLE_DEVICES"

// Options are the settings of one batch.
type Options struct {
	Config     admit.Config  // of its circuits, only the working set, the priority and the GPU memory count
	WorkingSet int64         // of a circuit that Config lacks, or admit.Auto
	Jobs       int           // the most commands at once
	Shell      string        // "" for the system's
	Timeout    time.Duration // for each run of a command; 0 for none
	GPUs       []string      // if there are any, every command takes a turn on one

	Trace  string // a file to record the batch in
	JobLog string // a file to add each command's result to
	Resume bool   // leave out the commands that JobLog shows to have ended well

	Stdout, Stderr io.Writer
}

// configure leaves in the config just the circuits that the commands name, and fills in each command's circuit and priority.
func (b *batch) configure(commands []workload.Command) {
	cfg := &b.Config
	configured := map[string]admit.Circuit{}
	for id, c := range cfg.Circuits {
		// A command loads its own keys.
		configured[text.Fold(id)] = admit.Circuit{WorkingSet: c.WorkingSet, Priority: c.Priority, GPUMemory: c.GPUMemory, Partitions: 1}
	}
	cfg.Circuits = map[string]admit.Circuit{}
	cfg.Manifest = ""
	cfg.SynthesisSlots = b.Jobs
	for i := range commands {
		c := &commands[i]
		c.Circuit = text.Fold(cmp.Or(c.Circuit, defaultCircuit))
		circuit := cmp.Or(configured[c.Circuit], admit.Circuit{WorkingSet: b.WorkingSet, Partitions: 1})
		cfg.Circuits[c.Circuit] = circuit
		if !c.HasPriority {
			c.Priority = circuit.Priority
		}
	}

	// The controller numbers the devices by their places in the list.
	b.devices = b.findDevices()
	cfg.GPUs = len(b.devices)
	cfg.GPUDevices = nil
	// A command that waits for a device would only hold memory.
	cfg.MaxGPUQueueDepth = cmp.Or(cfg.MaxGPUQueueDepth, 1)
}

// findDevices returns those of the options, or else the config's, or else those that this process was given.
func (o *Options) findDevices() (devices []string) {
	if len(o.GPUs) > 0 {
		return o.GPUs
	}
	for n := range o.Config.GPUs {
		if n < len(o.Config.GPUDevices) {
			n = o.Config.GPUDevices[n]
		}
		devices = append(devices, strconv.Itoa(n))
	}
	if len(devices) > 0 {
		return devices
	}
	if inherited := os.Getenv(gpuVariable); inherited != "" {
		return strings.Split(inherited, ",")
	}
	return []string{"0"}
}

func (b *batch) needsGPU(c *workload.Command) bool {
	return len(b.GPUs) > 0 || b.Config.Circuits[c.Circuit].GPUMemory > 0
}
