package recovery

import (
	"math"
	"slices"
)

const (
	// Stretch is how many partitions must end well for one death to be forgiven.
	Stretch = 100
	// maxDeaths leaves a hundredth of the budget, and bounds the climb back.
	maxDeaths = 44
)

// A penalty is the deaths that are not yet forgiven.
type penalty struct {
	Deaths int `json:"deaths"`
	// Healthy counts the partitions that have ended well, toward forgiving the next death. It is in the
	// file because a process that runs one command would never reach a whole Stretch by itself.
	Healthy int `json:"healthy,omitempty"`
}

func (p penalty) possible() bool {
	return 0 <= p.Deaths && p.Deaths <= maxDeaths && 0 <= p.Healthy && p.Healthy < Stretch
}

// afterHealthy returns the penalty once n more partitions have ended well.
func (p penalty) afterHealthy(n int) penalty {
	healthy := p.Healthy + n
	if deaths := p.Deaths - healthy/Stretch; deaths > 0 {
		return penalty{Deaths: deaths, Healthy: healthy % Stretch}
	}
	return penalty{}
}

// countDeaths counts each of the dead owners that is still listed, and unlists it so that no one counts it again.
// One that is no longer listed has been counted already, or had closed just as it was found gone.
func (h *header) countDeaths(dead []string) {
	for _, id := range dead {
		if h.unlist(id) {
			h.penalty = penalty{Deaths: min(h.Deaths+1, maxDeaths)}
		}
	}
}

// unlist removes an owner, and reports whether it was listed.
func (h *header) unlist(id string) bool {
	listed := len(h.Owners)
	h.Owners = slices.DeleteFunc(h.Owners, func(other string) bool { return other == id })
	return len(h.Owners) < listed
}

// Healthy counts a partition that ended well, and reports whether that forgave a death.
func (k *Keeper) Healthy() bool {
	if k == nil {
		return false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	before := k.penalty.Deaths
	if before == 0 {
		return false
	}
	k.healthy++
	k.penalty = k.penalty.afterHealthy(1)
	if k.penalty.Deaths == before {
		return false
	}
	k.save()
	return true
}

// Budget is total less a tenth for each death before Open that is not yet forgiven, and their number.
func (k *Keeper) Budget(total int64) (reduced int64, deaths int) {
	if k == nil {
		return total, 0
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	deaths = k.penalty.Deaths
	if deaths == 0 {
		return total, 0
	}
	return max(int64(float64(total)*math.Pow(0.9, float64(deaths))), 1), deaths
}
