name: gibbs
thresholds: 15
inverse_temperature: null
