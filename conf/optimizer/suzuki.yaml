name: suzuki
