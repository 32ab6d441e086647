def close(door):
    door.shut()
    return door
